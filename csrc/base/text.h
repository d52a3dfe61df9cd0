// Text from a model or a user, which may be any bytes.
#pragma once

#include <string>
#include <string_view>

namespace ep {

// With each byte that is not UTF-8 spelt as \xNN, as the Python side sees it.
std::string valid_text(std::string_view bytes);
// That, with an escape too for whatever a terminal would act on instead of showing.
std::string printable(std::string_view bytes);
// Without outer spaces, of which Unicode has many.
std::string trimmed(std::string_view bytes);
// Of ASCII letters alone.
std::string lower_case(std::string bytes);
std::string upper_case(std::string bytes);

template <class Parts>
std::string listed(const Parts& parts) {
  std::string result;
  for (const auto& part : parts) result.append(result.empty() ? "" : ", ").append(part);
  return result;
}

}  // namespace ep
