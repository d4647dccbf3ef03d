// The high-level APIs, which are built on the model's core. Matmul has its own header, as in CANN.
#pragma once

#include "lib/activations.h"
#include "lib/broadcast.h"
#include "lib/cumsum.h"
#include "lib/dequant.h"
#include "lib/fill.h"
#include "lib/softmax.h"
#include "lib/workspace.h"
