#include "base/cache.h"

#include <pthread.h>

namespace ep {
namespace {

std::mutex mutex;

[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });

}  // namespace

std::mutex& cache_mutex() { return mutex; }

}  // namespace ep
