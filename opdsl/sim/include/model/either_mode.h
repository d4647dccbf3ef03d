// A launch under each of the saturation modes that it may inherit. Not for kernels.
#pragma once

#include <functional>

#include "model/machine.h"

namespace AscendC::Model {

// Runs a launch, and reports it if what it stores depends on the mode that it inherits.
void RunInEitherMode(const std::function<void()>& run);
Control InheritedControl();
void RequireModeRestored();

// The bytes of each allocation, and which of them are undefined.
using GlobalImage = std::vector<std::pair<Bytes, Bytes>>;
GlobalImage SaveGlobalMemory();
void RestoreGlobalMemory(const GlobalImage& image);

}  // namespace AscendC::Model
