// What the host tells the kernel of `centre`.
#ifndef CENTRE_CUSTOM_TILING_H
#define CENTRE_CUSTOM_TILING_H

#include <cstdint>

struct CentreCustomTilingData {
    int64_t dim_M;
    int64_t dim_K;
    int64_t tileSize[1][2];  // by stage and loop
    uint32_t cores;
};

#endif
