#include "base/text.h"

#include <algorithm>
#include <bit>
#include <cstdio>
#include <span>

namespace ep {
namespace {

struct Range {
  char32_t first, last;
};

constexpr Range kSpaces[] = {{0x09, 0x0D},     {0x1C, 0x20},     {0x85, 0x85},     {0xA0, 0xA0},
                             {0x1680, 0x1680}, {0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F},
                             {0x205F, 0x205F}, {0x3000, 0x3000}};
// Controls, line breaks, and the marks that hide text or turn its direction.
constexpr Range kUnprintable[] = {
    {0x00, 0x1F},     {0x7F, 0xA0},     {0xAD, 0xAD},     {0x61C, 0x61C},   {0x2000, 0x200F},
    {0x2028, 0x202F}, {0x205F, 0x206F}, {0xFEFF, 0xFEFF}, {0xFFF9, 0xFFFB}, {0xE0000, 0xE007F}};

struct Character {
  std::string_view bytes;
  char32_t code;  // or the one byte, if it is not valid
  bool is_valid;

  bool is_in(std::span<const Range> ranges) const {
    return is_valid && std::ranges::any_of(ranges, [&](Range range) {
             return range.first <= code && code <= range.last;
           });
  }
};

Character first_character(std::string_view text) {
  constexpr char32_t kLeast[] = {0, 0, 0x80, 0x800, 0x10000};  // by length
  const auto lead = static_cast<unsigned char>(text[0]);
  const size_t length = std::countl_one(lead);
  const Character byte{text.substr(0, 1), lead, length == 0};
  if (length < 2 || length > 4 || length > text.size()) return byte;
  char32_t code = lead & 0xFF >> length;
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xC0) != 0x80) return byte;
    code = code << 6 | (next & 0x3F);
  }
  const bool is_surrogate = code >> 11 == 0x1B;
  if (code < kLeast[length] || code > 0x10FFFF || is_surrogate) return byte;
  return {text.substr(0, length), code, true};
}

std::string escape(char32_t code) {
  if (code == '\n' || code == '\r' || code == '\t')
    return code == '\n' ? "\\n" : code == '\r' ? "\\r" : "\\t";
  char spelt[16];
  std::snprintf(spelt, sizeof spelt,
                code < 0x100     ? "\\x%02x"
                : code < 0x10000 ? "\\u%04x"
                                 : "\\U%08x",
                static_cast<unsigned>(code));
  return spelt;
}

std::string escaping(std::string_view text, std::span<const Range> ranges) {
  std::string result;
  while (!text.empty()) {
    const Character next = first_character(text);
    result += next.is_valid && !next.is_in(ranges) ? next.bytes : escape(next.code);
    text.remove_prefix(next.bytes.size());
  }
  return result;
}

}  // namespace

std::string valid_text(std::string_view bytes) { return escaping(bytes, {}); }

std::string printable(std::string_view bytes) { return escaping(bytes, kUnprintable); }

std::string trimmed(std::string_view bytes) {
  size_t begin = bytes.size(), end = 0;
  for (size_t at = 0; at < bytes.size();) {
    const Character next = first_character(bytes.substr(at));
    if (!next.is_in(kSpaces)) begin = std::min(begin, at), end = at + next.bytes.size();
    at += next.bytes.size();
  }
  return std::string(bytes.substr(begin, end - std::min(begin, end)));
}

std::string lower_case(std::string bytes) {
  for (char& letter : bytes) letter += 'A' <= letter && letter <= 'Z' ? 'a' - 'A' : 0;
  return bytes;
}

std::string upper_case(std::string bytes) {
  for (char& letter : bytes) letter -= 'a' <= letter && letter <= 'z' ? 'a' - 'A' : 0;
  return bytes;
}

}  // namespace ep
