// The entry points of `centre`, one for each variant.
#include "variant_default.h"

extern "C" __global__ __aicore__ void centre_custom_variant_default(
GM_ADDR xAddress, GM_ADDR yAddress, CentreCustomTilingData tiling)
{
    KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
    opdsl::centre_custom::variant_default::Run(xAddress, yAddress, tiling);
}
