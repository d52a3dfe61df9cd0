// Raw memory for weights and arenas.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <utility>

namespace ep {

constexpr int64_t kHugePage = 2 << 20;

// Throws at once if the machine could never provide so much.
void require_memory(int64_t bytes);

// Uninitialised bytes, aligned to a cache line. Large blocks are mapped, so that they go back to
// the system when freed and can use huge pages.
class Block {
 public:
  Block() = default;
  explicit Block(int64_t bytes);
  Block(Block&& other) noexcept { *this = std::move(other); }
  Block& operator=(Block&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
    std::swap(is_mapped_, other.is_mapped_);
    return *this;
  }
  ~Block();

  std::byte* data() const { return data_; }
  int64_t bytes() const { return bytes_; }

 private:
  friend class Slab;

  std::byte* data_ = nullptr;
  int64_t bytes_ = 0;
  bool is_mapped_ = false;
};

// Gives out blocks side by side, so that those of middling size share huge pages. Each is freed
// on its own. Decoding reads every weight for each token, and is a tenth slower in small pages.
class Slab {
 public:
  Block take(int64_t bytes);

 private:
  Block rest_;
  int64_t taken_ = 0;
};

// Part of a file, mapped read-only. Only the pages that are read take memory.
class Mapping {
 public:
  // Less is better copied, since a process may have only so many mappings.
  static constexpr int64_t kLeastBytes = 256 << 10;

  // Without `bytes`, all of it. Throws if the file cannot be read or ends too soon.
  explicit Mapping(const std::filesystem::path& path, int64_t offset = 0,
                   std::optional<int64_t> bytes = {});
  Mapping(const Mapping&) = delete;
  ~Mapping();

  const std::byte* data() const { return start_ + lead_; }
  int64_t bytes() const { return length_ - lead_; }
  // Gives back the pages that have been read, until they are read again.
  void release_pages() const;

 private:
  std::byte* start_ = nullptr;
  int64_t lead_, length_;
};

}  // namespace ep
