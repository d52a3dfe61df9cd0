#include "base/error.h"

namespace ep {

std::string text(const std::vector<int64_t>& dims) {
  std::string result = "[";
  for (const int64_t dim : dims) {
    if (result.size() > 1) result += ", ";
    result += std::to_string(dim);
  }
  return result + "]";
}

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {Cause::OutOfMemory, "out of memory"};
  } catch (const std::exception& error) {
    return {Cause::Fault, error.what()};
  } catch (...) {
    return {Cause::Fault, "unknown error"};
  }
}

void blame(const std::string& node, const std::string& detail) {
  const Error error = current_error();
  if (error.located) throw error;
  throw Error(error.cause, node + ": " + error.what() + detail, true);
}

}  // namespace ep
