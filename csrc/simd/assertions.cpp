// Under the sanitizers Highway checks its arguments, and reports through a function of libhwy,
// which we do not link.
#include <hwy/base.h>

#include <cstdio>
#include <cstdlib>

void hwy::Abort(const char* file, int line, const char* format, ...) {
  std::fprintf(stderr, "%s:%d: Highway's assertion failed: %s\n", file, line, format);
  std::abort();
}
