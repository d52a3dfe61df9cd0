// The back end of a host that is not Python: the package's own, in a process that lives as long.
#pragma once

#include "plugin/backend.h"

namespace ep {

// Throws NoPython if the package cannot be started.
std::unique_ptr<Backend> open_child(const Backend::Settings& settings);

// The child's side: answers on the socket until the host closes it.
void serve_host(int socket);

}  // namespace ep
