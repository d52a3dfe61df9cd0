#include "base/files.h"

#include <fcntl.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <random>

#include "base/error.h"
#include "base/memory.h"

namespace ep {
namespace {

namespace fs = std::filesystem;

void write_all(int file, Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(file, bytes.data(), bytes.size()));
    if (written < 0) fail_from_errno();
    bytes = bytes.subspan(written);
  }
}

// A huge page at a time, so that the system can cache the file, and map it, in those.
void write_pieces(int file, std::span<const Bytes> pieces) {
  std::vector<std::byte> page;
  for (Bytes piece : pieces) {
    while (!piece.empty()) {
      const Bytes part = piece.first(std::min<size_t>(piece.size(), kHugePage - page.size()));
      page.insert(page.end(), part.begin(), part.end());
      piece = piece.subspan(part.size());
      if (page.size() < kHugePage) continue;
      write_all(file, page);
      page.clear();
    }
  }
  write_all(file, page);
}

}  // namespace

Descriptor::Descriptor(int number) : number_(number) {
  if (number < 0) fail_from_errno();
}

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

void fail_from_errno() {
  fail(errno == ENOMEM ? Cause::OutOfMemory : Cause::InvalidInput, std::strerror(errno));
}

std::string reason_of(const std::exception& error) {
  const auto* system = dynamic_cast<const std::system_error*>(&error);
  return system ? system->code().message() : error.what();
}

fs::path with_home(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const size_t end = std::min(path.find('/'), path.size());
  const char* home = end == 1 ? std::getenv("HOME") : nullptr;
  passwd entry, *found = nullptr;
  char strings[4096];
  if (!home && end == 1) getpwuid_r(getuid(), &entry, strings, sizeof strings, &found);
  if (end > 1) getpwnam_r(path.substr(1, end - 1).c_str(), &entry, strings, sizeof strings, &found);
  if (found) home = found->pw_dir;
  return home ? home + path.substr(end) : path;
}

std::optional<fs::path> beside_model(const fs::path& model, const fs::path& name) {
  if (name.is_absolute() || name.native().find('\0') != std::string::npos) return std::nullopt;
  const fs::path folder = fs::weakly_canonical(fs::absolute(model).parent_path()),
                 file = fs::weakly_canonical(folder / name);
  for (const fs::path& root : {folder, fs::weakly_canonical(fs::absolute(model)).parent_path()}) {
    if (std::ranges::mismatch(root, file).in1 == root.end()) return file;
  }
  return std::nullopt;
}

std::string random_name() {
  char digits[9];
  std::snprintf(digits, sizeof digits, "%08x", std::random_device()());
  return digits;
}

PendingFile::PendingFile(const fs::path& path, std::span<const Bytes> pieces)
    : path_(fs::absolute(path)), temporary_(path_.parent_path() / (".onednn-" + random_name())) {
  const Descriptor file(open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  try {
    write_pieces(file, pieces);
  } catch (...) {
    unlink(temporary_.c_str());
    throw;
  }
}

PendingFile::~PendingFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void PendingFile::publish() {
  if (rename(temporary_.c_str(), path_.c_str()) != 0) fail_from_errno();
  temporary_.clear();
}

}  // namespace ep
