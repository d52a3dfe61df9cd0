// Raw memory for weights and arenas.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

namespace ep {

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
    return *this;
  }
  ~Block();

  std::byte* data() const { return data_; }
  int64_t bytes() const { return bytes_; }

 private:
  std::byte* data_ = nullptr;
  int64_t bytes_ = 0;
};

}  // namespace ep
