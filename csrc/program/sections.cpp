#include "program/sections.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cinttypes>
#include <cstring>

#include "base/error.h"
#include "base/types.h"

namespace ep {
namespace {

constexpr std::string_view kMagic = "\x89ONEDNN\n";

struct Start {
  char magic[8];
  uint32_t version, sections;
};

struct Entry {
  char name[8];
  uint64_t size, checksum;
};

uint64_t checksum(std::span<const Bytes> pieces) {
  XXH3_state_t state;
  XXH3_INITSTATE(&state);
  XXH3_64bits_reset(&state);
  for (const Bytes piece : pieces) XXH3_64bits_update(&state, piece.data(), piece.size());
  return XXH3_64bits_digest(&state);
}

uint64_t checksum(Bytes bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

std::string identity_of(uint64_t sum) {
  char digits[17];
  std::snprintf(digits, sizeof digits, "%016" PRIx64, sum);
  return digits;
}

template <class T>
void append(std::vector<std::byte>& bytes, const T& value) {
  bytes.resize(bytes.size() + sizeof value);
  std::memcpy(bytes.data() + bytes.size() - sizeof value, &value, sizeof value);
}

class Cursor {
 public:
  explicit Cursor(Bytes file) : file_(file) {}

  Bytes take(uint64_t size) {
    require(size <= file_.size() - at_, "it is cut short");
    return file_.subspan(std::exchange(at_, at_ + size), size);
  }

  template <class T>
  T take() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  Bytes take_padding() { return take(-at_ % kCacheLine); }
  Bytes taken() const { return file_.first(at_); }

 private:
  Bytes file_;
  uint64_t at_ = 0;
};

}  // namespace

int64_t Section::add(Bytes bytes) {
  static constexpr std::byte kZeros[kCacheLine] = {};
  const int64_t start = round_up(size_, kCacheLine);
  append_piece(Bytes(kZeros, start - size_));
  append_piece(bytes);
  return start;
}

void Section::append_piece(Bytes bytes) {
  if (!bytes.empty()) pieces_.push_back(bytes);
  size_ += std::ssize(bytes);
}

FileImage::FileImage(const std::vector<std::pair<std::string, Section>>& sections) {
  Start start{{}, kFormatVersion, static_cast<uint32_t>(sections.size())};
  kMagic.copy(start.magic, sizeof start.magic);
  append(header_, start);
  for (const auto& [name, section] : sections) {
    Entry entry{{}, static_cast<uint64_t>(section.size()), checksum(section.pieces())};
    name.copy(entry.name, sizeof entry.name);
    append(header_, entry);
  }
  const uint64_t sum = checksum(header_);
  append(header_, sum);
  identity_ = identity_of(sum);
  add(header_);
  for (const auto& [name, section] : sections) {
    add({});
    for (const Bytes piece : section.pieces()) append_piece(piece);
  }
}

Sections::Sections(Bytes file) {
  const std::string_view text(reinterpret_cast<const char*>(file.data()), file.size());
  require(!text.starts_with("version https://git-lfs"),
          "it is a Git LFS pointer, whose file `git lfs pull` fetches");
  require(kMagic.starts_with(text.substr(0, kMagic.size())), "it is not a file of this provider");
  Cursor cursor(file);
  const auto start = cursor.take<Start>();
  require(start.version <= kFormatVersion, "it has format ", start.version,
          ", which needs a newer release of onnxruntime-ep-onednn");
  Cursor table(cursor.take(start.sections * sizeof(Entry)));
  const uint64_t sum = checksum(cursor.taken());
  require(cursor.take<uint64_t>() == sum && start.version > 0, "its header is damaged");
  identity_ = identity_of(sum);
  for (uint32_t i = 0; i < start.sections; ++i) {
    const auto entry = table.take<Entry>();
    const Bytes padding = cursor.take_padding(), section = cursor.take(entry.size);
    require(std::ranges::count(padding, std::byte()) == std::ssize(padding) &&
                checksum(section) == entry.checksum,
            "it is damaged, as its checksum shows");
    sections_[{entry.name, strnlen(entry.name, sizeof entry.name)}] = section;
  }
  require(cursor.taken().size() == file.size(), "it is longer than its header says");
}

Bytes Sections::operator[](const std::string& name) const {
  require(sections_.contains(name), "it has no section '", name, "'");
  return sections_.at(name);
}

}  // namespace ep
