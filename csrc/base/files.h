// Opens, finds and writes files.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <utility>

namespace ep {

using Bytes = std::span<const std::byte>;

class Descriptor {
 public:
  // Takes what a system call returned, and throws with the reason if that failed.
  explicit Descriptor(int number);
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  ~Descriptor();

  operator int() const { return number_; }

 private:
  int number_;
};

// Throws with the reason in errno.
[[noreturn]] void fail_from_errno();

// What went wrong, without the call and the paths that std::filesystem puts round it.
std::string reason_of(const std::exception& error);

// With ~ or ~user replaced, as a shell does.
std::filesystem::path with_home(const std::string& path);

// The file that a model names, unless it is outside both the model's folder and that of the file
// that the model is a link to, as in Hugging Face's cache. It need not exist.
std::optional<std::filesystem::path> beside_model(const std::filesystem::path& model,
                                                  const std::filesystem::path& name);

// Eight hexadecimal digits that no other call, in any process, is likely to give.
std::string random_name();

// A file that takes its name only once it is whole, and otherwise leaves nothing behind. Whoever
// has mapped an older file of that name keeps it.
class PendingFile {
 public:
  PendingFile(const std::filesystem::path& path, std::span<const Bytes> pieces);
  PendingFile(const PendingFile&) = delete;
  ~PendingFile();

  void publish();

 private:
  std::filesystem::path path_, temporary_;
};

}  // namespace ep
