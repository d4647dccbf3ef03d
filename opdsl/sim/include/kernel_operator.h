// Ascend C for the CPU model. The calls here only describe their operands; src/ checks and computes.
#pragma once

#include "model/buffers.h"
#include "model/control.h"
#include "model/copies.h"
#include "model/cross_core.h"
#include "model/cube_loads.h"
#include "model/either_side.h"
#include "model/fixpipe.h"
#include "model/keywords.h"
#include "model/launch.h"
#include "model/math_library.h"
#include "model/mmad.h"
#include "model/rearranging.h"
#include "model/reductions.h"
#include "model/sliced_copies.h"
#include "model/sorting.h"
#include "model/system.h"
#include "model/vector.h"

#include "lib/high_level.h"
