// The outer layer of a compiled file: a header, and named sections with a checksum each.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/files.h"

namespace ep {

constexpr uint32_t kFormatVersion = 1;

// A section that is being put together from bytes that belong to others.
class Section {
 public:
  // Returns where they start, which is on a cache line.
  int64_t add(Bytes bytes);

  const std::vector<Bytes>& pieces() const { return pieces_; }
  int64_t size() const { return size_; }

 protected:
  void append_piece(Bytes bytes);

 private:
  std::vector<Bytes> pieces_;
  int64_t size_ = 0;
};

// A whole file, as pieces of which it owns only the header.
class FileImage : public Section {
 public:
  explicit FileImage(const std::vector<std::pair<std::string, Section>>& sections);
  FileImage(const FileImage&) = delete;

  const std::string& identity() const { return identity_; }

 private:
  std::vector<std::byte> header_;
  std::string identity_;
};

class Sections {
 public:
  // Checks every byte. Throws with a sentence about "it".
  explicit Sections(Bytes file);

  Bytes operator[](const std::string& name) const;
  // The header's checksum, which covers those of all the sections.
  const std::string& identity() const { return identity_; }

 private:
  std::map<std::string, Bytes> sections_;
  std::string identity_;
};

}  // namespace ep
