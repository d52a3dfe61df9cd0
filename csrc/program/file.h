// Programs and their weights as a file, whose format is permanent: see docs/file-format.md.
#pragma once

#include "program/description.h"
#include "program/program.h"
#include "program/sections.h"

namespace ep {

constexpr const char* kZerosNames[] = {"shared", "bytes", "floats"};  // of Coding::Zeros

// The Programs' constants are dense, and must outlive the call of `use`. So must their weights.
void write_file(const std::vector<Program>& programs, const Entries& options,
                const Description& description, const std::function<void(const FileImage&)>& use);

// Whatever it throws is a sentence about "it".
class File {
 public:
  // The bytes start on a cache line, and stay for as long as the owner does.
  File(Bytes bytes, std::shared_ptr<const void> owner);

  const std::string& identity() const { return sections_.identity(); }
  int64_t size() const { return size_; }
  Entries options() const;
  Description description() const;
  // Yet to be verified. A kind that this release does not know has given way to its body.
  // Only a fused kind keeps its own, unless the Programs are trusted and may be written again.
  std::vector<Program> programs(bool keeps_all_bodies = false) const;

 private:
  Sections sections_;
  int64_t size_;
  std::shared_ptr<const void> owner_;
};

// For tests: read as a release would that knows no other.
extern bool knows_only_lasting_kinds;

}  // namespace ep
