#include "base/memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "base/error.h"
#include "base/files.h"
#include "base/types.h"

namespace ep {
namespace {

constexpr int64_t kPage = 4096;
#ifdef __SANITIZE_ADDRESS__
constexpr int64_t kMapFrom = 256 << 20;  // the sanitizer checks only the heap
#else
constexpr int64_t kMapFrom = kHugePage;
#endif
constexpr int64_t kProbeFrom = 256 << 20;

// RAM and swap, or the container's limit where that is lower.
int64_t machine_bytes() {
  struct sysinfo info{};
  sysinfo(&info);
  int64_t ram = static_cast<int64_t>(info.totalram * info.mem_unit);
  for (const char* path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (int64_t limit = 0; std::ifstream(path) >> limit) ram = std::min(ram, limit);
  }
  return ram + static_cast<int64_t>(info.totalswap * info.mem_unit);
}

std::byte* map(int64_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) fail(Cause::OutOfMemory, "cannot allocate ", bytes, " bytes");
  return static_cast<std::byte*>(start);
}

}  // namespace

void require_memory(int64_t bytes) {
  if (bytes < kProbeFrom) return;
  static const int64_t limit = machine_bytes();
  if (bytes > limit) {
    fail(Cause::OutOfMemory, "cannot allocate ", bytes, " bytes on a machine that has ", limit);
  }
  munmap(map(bytes), bytes);  // finds a limit on the address space, and touches no page
}

Block::Block(int64_t bytes) {
  require_memory(bytes);
  if (bytes < kMapFrom) {
    data_ =
        static_cast<std::byte*>(std::aligned_alloc(kCacheLine, round_up(bytes + 1, kCacheLine)));
    if (!data_) throw std::bad_alloc();
  } else {
    const int64_t length = round_up(bytes, kPage);
    std::byte* start = map(length + kHugePage);
    const int64_t lead = -reinterpret_cast<uintptr_t>(start) % kHugePage;
    data_ = start + lead;
    if (lead > 0) munmap(start, lead);
    munmap(data_ + length, kHugePage - lead);
    madvise(data_, length, MADV_HUGEPAGE);
    is_mapped_ = true;
  }
  bytes_ = bytes;
}

Mapping::Mapping(const std::filesystem::path& path, int64_t offset, std::optional<int64_t> bytes)
    : lead_(offset % kPage) {
  // A pipe of that name must not keep us waiting.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat facts;
  require(fstat(file, &facts) == 0 && S_ISREG(facts.st_mode), "it is not a file");
  require(offset >= 0 && bytes.value_or(0) <= facts.st_size - offset, "it ends too soon");
  length_ = lead_ + bytes.value_or(facts.st_size - offset);
  if (length_ == 0) return;
  void* start = mmap(nullptr, length_, PROT_READ, MAP_PRIVATE, file, offset - lead_);
  if (start == MAP_FAILED) fail_from_errno();
  start_ = static_cast<std::byte*>(start);
  if (!bytes) madvise(start_, length_, MADV_HUGEPAGE);
}

Mapping::~Mapping() {
  if (start_) munmap(start_, length_);
}

void Mapping::release_pages() const { madvise(start_, length_, MADV_DONTNEED); }

Block::~Block() {
  if (is_mapped_ && bytes_ > 0) munmap(data_, round_up(bytes_, kPage));
  if (!is_mapped_) std::free(data_);
}

Block Slab::take(int64_t bytes) {
  constexpr int64_t kLeastShared = 16 * kPage, kSlabBytes = 16 * kHugePage;
  const int64_t length = round_up(bytes, kPage);
  // The first few are left out, or a small model would hold a huge page that is mostly empty.
  if (bytes < kLeastShared || bytes >= 2 * kHugePage || (taken_ += bytes) < kHugePage ||
      kSlabBytes < kMapFrom)
    return Block(bytes);
  if (rest_.bytes_ < length) rest_ = Block(kSlabBytes);
  Block block;
  block.data_ = rest_.data_, block.bytes_ = bytes, block.is_mapped_ = true;
  rest_.data_ += length, rest_.bytes_ -= length;
  return block;
}

}  // namespace ep
