// The OrtEp of one session.
#pragma once

#include "plugin/ort.h"

namespace ep {

OrtEp* create_provider(const OrtSessionOptions* options);
void release_provider(OrtEp* provider);

}  // namespace ep
