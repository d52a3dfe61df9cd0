#include "plugin/host.h"

#include <cstdio>
#include <set>

#include "base/text.h"
#include "plugin/child.h"

namespace ep {
namespace {

std::atomic<Host*> replacement = nullptr;

bool is_new(const std::string& warning) {
  static auto* shown = new std::set<std::string>;  // a session may outlive static destructors
  const std::lock_guard lock(cache_mutex());
  return shown->insert(warning).second;
}

}  // namespace

Host& Host::current() {
  static Host plain;
  return replacement ? *replacement : plain;
}

void Host::replace_with(Host& host) { replacement = &host; }

std::unique_ptr<Backend> Host::open_backend(const Backend::Settings& settings) {
  return open_child(settings);
}

void Host::print(const std::string& text) { std::fwrite(text.data(), 1, text.size(), stderr); }

void Host::warn(const std::string& message) {
  show_warning(printable(kProviderName + (": " + message)));
}

void Host::show_warning(const std::string& text) {
  if (is_new(text)) Host::print(text + "\n");
}

}  // namespace ep
