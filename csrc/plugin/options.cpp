#include "plugin/options.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <ranges>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace ep {
namespace {

constexpr std::string_view kEntryPrefix = "ep.onednnexecutionprovider.";

using Value = Options::Value;
using Parsed = std::optional<Value>;

struct Syntax {
  Parsed (*parse)(const std::string& text);
  const char* accepted = "";
};

Parsed keyword(const std::string& text, const Names& choices) {
  const auto found = std::ranges::find(choices, lower_case(text));
  return found == choices.end() ? Parsed() : *found;
}

Parsed parse_switch(const std::string& text) {
  if (keyword(text, {"1", "true", "on", "yes"})) return true;
  return keyword(text, {"0", "false", "off", "no"}) ? Parsed(false) : std::nullopt;
}

Parsed parse_dumps(const std::string& text) {
  const Parsed is_on = parse_switch(text);
  return is_on ? std::string(std::get<bool>(*is_on) ? "1" : "0") : keyword(text, {"inputs"});
}

Parsed parse_count(const std::string& text) {
  const std::string digits = text.substr(text.starts_with('+'));
  if (digits.empty() || digits.size() > 9 || digits.find_first_not_of("0123456789") != digits.npos)
    return std::nullopt;
  return std::accumulate(digits.begin(), digits.end(), int64_t{0},
                         [](int64_t sum, char digit) { return 10 * sum + digit - '0'; });
}

Parsed parse_names(const std::string& text) {
  Names names;
  for (const auto part : text | std::views::split(',')) {
    const std::string name = trimmed(std::string(part.begin(), part.end()));
    if (!name.empty()) names.push_back(valid_text(name));
  }
  return names;
}

constexpr Syntax kSwitch{parse_switch, "1/0, true/false, on/off or yes/no"};
constexpr Syntax kDumps{parse_dumps, "inputs, 1/0, true/false, on/off or yes/no"};
constexpr Syntax kCount{parse_count, "a whole number from 0, which means all, to 999999999"};
constexpr Syntax kNames{parse_names};
constexpr Syntax kPath{[](const std::string& text) -> Parsed { return text; }};
constexpr Syntax kPrecision{
    [](const std::string& text) { return keyword(text, {"f32", "bf16", "emulated_bf16"}); },
    "one of f32, bf16, emulated_bf16"};
constexpr Syntax kClaim{[](const std::string& text) { return keyword(text, {"auto", "all"}); },
                        "one of auto, all"};

enum class Acts { OnPrograms, OnPlainModels, Always };

struct Option {
  const char* name;
  Syntax syntax;
  const char* otherwise;
  Acts acts;
  const char* other_variable = nullptr;
};

constexpr Option kOptions[] = {
    {"precision", kPrecision, "f32", Acts::OnPrograms},
    {"f32_nodes", kNames, "", Acts::OnPrograms},
    {"claim", kClaim, "auto", Acts::OnPrograms},
    {"exclude_ops", kNames, "", Acts::OnPrograms},
    {"exclude_nodes", kNames, "", Acts::OnPrograms},
    {"exclude_models", kNames, "", Acts::OnPlainModels},
    {"enable_fusion", kSwitch, "1", Acts::OnPrograms},
    {"winograd", kSwitch, "1", Acts::Always},
    {"num_of_threads", kCount, "0", Acts::Always},
    {"use_arena", kSwitch, "1", Acts::Always},
    // A maintainer's public advice for the built-in provider spells it so.
    {"debug_log", kSwitch, "0", Acts::Always, "ORT_ENNL_DEBUG_LOG"},
    {"dump_subgraphs", kDumps, "0", Acts::OnPlainModels},
    {"dump_dir", kPath, ".", Acts::OnPlainModels},
    {"report_dir", kPath, "", Acts::Always},
};

const Option* find_option(const std::string& name) {
  const auto found = std::ranges::find(kOptions, name, &Option::name);
  return found == std::end(kOptions) ? nullptr : found;
}

// The letters that must be added, dropped or changed to turn one into the other.
size_t distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t least = std::min({row[i] + 1, row[i - 1] + 1, diagonal + (letter != to[i - 1])});
      diagonal = std::exchange(row[i], least);
    }
  }
  return row.back();
}

std::string known_name(const std::string& key) {
  const std::string name = lower_case(trimmed(key));
  if (find_option(name)) return name;
  const auto all = kOptions | std::views::transform(&Option::name);
  const std::string nearest =
      std::ranges::min(all, {}, [&](const char* known) { return distance(name, known); });
  const bool is_near = 2 * distance(name, nearest) <= nearest.size();
  fail(Cause::InvalidInput, "there is no option '", printable(key), "'.",
       is_near ? " Did you mean " + nearest + "?" : "", " The options are ", listed(all));
}

}  // namespace

Options Options::read(const Entries& configuration) {
  std::map<std::string, std::pair<std::string, std::string>> found;  // each text, and its source
  for (const Option& option : kOptions) {
    const std::string own = "ORT_DNNL_" + upper_case(option.name);
    for (const char* variable : {option.other_variable, own.c_str()}) {
      const char* text = variable ? std::getenv(variable) : nullptr;
      if (text && !trimmed(text).empty()) found[option.name] = {text, variable};
    }
  }
  for (const auto& [key, text] : configuration) {
    if (!lower_case(key).starts_with(kEntryPrefix)) continue;
    const std::string name = known_name(key.substr(kEntryPrefix.size()));
    found[name] = {text, "option " + name};
  }
  Options options;
  for (const auto& [name, entry] : found) options.set(name, trimmed(entry.first), entry.second);
  return options;
}

Options::Options(const Entries& given) {
  for (const Option& option : kOptions)
    values_[option.name] = *option.syntax.parse(option.otherwise);
  for (const auto& [name, text] : given) {
    if (find_option(name)) set(name, text, "the stored option " + name);
  }
}

void Options::set(const std::string& name, const std::string& text, const std::string& source) {
  const Syntax& syntax = find_option(name)->syntax;
  const Parsed value = syntax.parse(text);
  require(bool(value), source, " cannot be '", printable(text), "': it takes ", syntax.accepted);
  given_[name] = text, values_[name] = *value;
}

void Options::set_default(const std::string& name, Value value) {
  if (!given_.contains(name)) values_[name] = std::move(value);
}

Entries Options::shaping() const {
  Entries kept = given_;
  std::erase_if(kept,
                [](const auto& one) { return find_option(one.first)->acts != Acts::OnPrograms; });
  return kept;
}

Names Options::fix(const Entries& stored) {
  const Options fixed(Options(stored).shaping());
  Names ignored;
  for (const Option& option : kOptions) {
    if (option.acts == Acts::Always) continue;
    if (given_.erase(option.name)) ignored.push_back(option.name);
    values_[option.name] = fixed.values_.at(option.name);
  }
  given_.insert(fixed.given_.begin(), fixed.given_.end());
  return ignored;
}

}  // namespace ep
