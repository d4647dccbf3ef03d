// The load that unrolls the windows of a convolution: a row for each place of the filter on a feature map in C1HWC0,
// and a column for each group of channels, tap of the filter and channel of the group.
#include <utility>

#include "model/cube.h"
#include "model/cube_loads.h"
#include "model/recording.h"

namespace AscendC::Model {
namespace {

struct Unrolling {
    Unrolling(const FeatureMap& map, const WindowFields& params, DType type)
        : map(map), params(params), filterW(params.filterW + 256 * params.filterSizeW), filterH(params.filterH + 256 * params.filterSizeH),
          placesW(Places(map.left + map.width + map.right, filterW, params.dilationFilterW, params.strideW)),
          placesH(Places(map.top + map.height + map.bottom, filterH, params.dilationFilterH, params.strideH)),
          channelBytes(params.channelSize * BitsOf(type) / 8) {}

    static int64_t Places(int64_t length, int64_t filter, int64_t dilation, int64_t stride)
    {
        return Std::max<int64_t>(0, (length - (filter - 1) * dilation - 1 + stride) / stride);
    }

    int64_t Rows() const { return placesH * placesW; }
    int64_t RowBytes() const { return filterH * filterW * channelBytes; }

    const FeatureMap& map;
    const WindowFields& params;
    const int64_t filterW, filterH, placesW, placesH, channelBytes;
};

// Bytes of the unrolled matrix that are in the feature map, and the others that are its padding.
struct Pieces {
    Runs read, placed, padded;
};

// One strip of `count` rows from `firstRow`, which goes to byte `target` of the result. The last group may have fewer channels.
void AddStrip(Pieces& pieces, const Unrolling& whole, int64_t strip, int64_t firstRow, int64_t count, int64_t target)
{
    const FeatureMap& map = whole.map;
    const int64_t taps = whole.filterH * whole.filterW, group = Std::min(strip / taps, whole.channelBytes / kBlock);
    const int64_t bytes = Std::min(kBlock, whole.channelBytes - group * kBlock);
    for (int64_t within = 0; within < kBlock && strip * kBlock + within < whole.RowBytes(); within += bytes) {
        const int64_t tap = ((strip - group * taps) * kBlock + within) / bytes;
        const int64_t top = tap / whole.filterW * whole.params.dilationFilterH - map.top;
        const int64_t left = tap % whole.filterW * whole.params.dilationFilterW - map.left;
        int64_t placeH = firstRow / whole.placesW, placeW = firstRow % whole.placesW;
        for (int64_t row = 0; row < count && placeH < whole.placesH; ++row) {
            const int64_t h = top + placeH * whole.params.strideH, w = left + placeW * whole.params.strideW;
            const bool isInside = h >= 0 && h < map.height && w >= 0 && w < map.width;
            Append(isInside ? pieces.placed : pieces.padded, target + row * kBlock + within, bytes);
            if (isInside) {
                Append(pieces.read, group * map.height * map.width * kBlock + (h * map.width + w) * bytes, bytes);
            }
            if (++placeW == whole.placesW) {
                placeW = 0;
                ++placeH;
            }
        }
    }
}

// Past the boundary, addresses start again from that of L1. The offsets that it returns count from there.
Runs Wrapped(const Runs& runs, int64_t start, int64_t boundary)
{
    Runs wrapped;
    for (const Run& run : runs) {
        for (int64_t done = 0, bytes; done < run.bytes; done += bytes) {
            const int64_t address = (start + run.offset + done) % boundary;
            bytes = Std::min(run.bytes - done, boundary - address);
            Append(wrapped, address, bytes);
        }
    }
    return wrapped;
}

Data Gathered(Instruction& load, const Local& src, const Pieces& pieces, int64_t bytes)
{
    const CubeModes& modes = load.core.cube;
    if (modes.boundary != 0) {
        RequireIn(load.call, "src", src, kL1);
        RequireRange(load.call, Rule::kBounds, "the address of src, with SetLoadDataBoundary,", src.address, 0, modes.boundary - 1);
    }
    Data read = modes.boundary == 0 ? load.Read(kL1, "src", src, pieces.read)
                                    : load.Read(kL1, "src", {src.type, src.position, 0, CapacityOf(kL1)}, Wrapped(pieces.read, src.address, modes.boundary));
    if (pieces.placed.size() == 1 && pieces.placed[0].bytes == bytes) {
        return read;
    }
    Data strips = Data::Undefined(bytes, {"beyond the matrix of", load.call});
    int64_t done = 0;
    for (const Run& run : pieces.placed) {
        strips.Take(run.offset, read, done, run.bytes);
        done += run.bytes;
    }
    if (!pieces.padded.empty() && !modes.paddingBits) {
        Fail(load.call, Rule::kProtocol, {"it pads the feature map, and nothing has set the value; call SetLoadDataPaddingValue"});
    }
    const Data padding = Data::Of(BitsOf(src.type) == 4 ? kU8 : src.type, std::vector<int64_t>(kBlock, modes.paddingBits.value_or(0)));
    for (const Run& run : pieces.padded) {
        for (done = 0; done < run.bytes; done += kBlock) {
            strips.Take(run.offset + done, padding, 0, Std::min(kBlock, run.bytes - done));
        }
    }
    strips.type = src.type;
    return strips;
}

void CheckWindows(const Call& call, const Unrolling& whole, DType type, Area area, bool transposes)
{
    const WindowFields& params = whole.params;
    const Types bytes = transposes && !Has(Trait::kNzLeftMatrix) ? 0 : SetOf(kI8, kU8) | TypesIf(Trait::kSparseProducts, SetOf(kI4));
    RequireType(call, type, SetOf(kF16, kBf16, kI32, kU32, kF32) | bytes, SetOf(kE4m3, kE5m2, kHif8));
    if (params.enSmallK || params.fMatrixCtrl) {
        Fail(call, Rule::kUnsupported, {"enSmallK and fMatrixCtrl must be false"});
    }
    const int64_t width = ElementsPerBlock(type), rest = params.channelSize % width;
    if (rest != 0 && (rest < (type == kI4 ? 8 : 4) || (rest & (rest - 1)) != 0)) {
        Fail(call, Rule::kFractal, {"channelSize is ", params.channelSize, ", and what is left over groups of ", width, " must be a power of two from 4"});
    }
    if (whole.Rows() == 0) {
        Fail(call, Rule::kArgument, {"the filter is larger than the padded feature map"});
    }
    const int64_t columns = whole.RowBytes() * 8 / BitsOf(type);
    RequireRange(call, Rule::kArgument, "mStartPt", params.mStartPt, 0, Std::min<int64_t>(INT16_MAX, whole.Rows() - 1));
    RequireRange(call, Rule::kArgument, "kStartPt", params.kStartPt, 0, columns - 1);
    RequireMultiple(call, "kStartPt", params.kStartPt, width, "for this type");
    if (params.kStartPt + params.kExtension <= RoundUp(columns, width) - width) {
        RequireMultiple(call, "kExtension", params.kExtension, width, "unless it reaches the last fractal");
    }
    if (BitsOf(type) < 32 && params.mStartPt + params.mExtension <= RoundUp(whole.Rows(), kFractalRows) - kFractalRows) {
        RequireMultiple(call, "mExtension", params.mExtension, kFractalRows, "unless it reaches the last fractal");
    }
    RequireRange(call, Rule::kBounds, "the number of bytes", int64_t{params.mExtension} * params.kExtension * BitsOf(type) / 8, 0, CapacityOf(area));
}

void SetRepeats(const Call& call, int64_t stride, int64_t times, int64_t mode)
{
    RequireRange(call, Rule::kArgument, "repeatMode", mode, 0, 1);
    ThisCore().cube.repeats = {stride, times, mode};
}

void SetMap(const Call& call, int64_t height, int64_t width, const uint8_t* pads)
{
    RequireRange(call, Rule::kArgument, "l1H", height, 0, INT16_MAX);
    RequireRange(call, Rule::kArgument, "l1W", width, 0, INT16_MAX);
    ThisCore().cube.featureMap = {height, width, pads[0], pads[1], pads[2], pads[3]};
}

}  // namespace

void LoadWindows(const Call& call, const Local& dst, const Local& src, const WindowFields& params, bool setsMap, const uint32_t* paddingBits,
                 bool isStrided)
{
    if (!RunsOnCube(call)) {
        return;
    }
    CubeModes& modes = ThisCore().cube;
    if (setsMap) {
        SetMap(call, params.l1H, params.l1W, params.padList);
    }
    if (paddingBits) {
        SetPaddingBits(*paddingBits);
    }
    if (isStrided) {
        Require(call, Trait::kNzLeftMatrix);
    }
    if (!modes.featureMap || (isStrided && !modes.windowStride)) {
        Fail(call, Rule::kProtocol, {"it needs ", modes.featureMap ? "SetLoadDataRepeatWithStride" : "SetFmatrix", " first"});
    }
    RequireRange(call, Rule::kArgument, "strideW", params.strideW, 1, 63);
    RequireRange(call, Rule::kArgument, "strideH", params.strideH, 1, 63);
    const Unrolling whole(*modes.featureMap, params, dst.type);
    const WindowRepeats& repeats = modes.repeats;
    if (!HasWork(call, {{"l1H", whole.map.height}, {"l1W", whole.map.width}, {"channelSize", params.channelSize}, {"kExtension", params.kExtension},
                        {"mExtension", params.mExtension}, {"filterW", whole.filterW}, {"filterH", whole.filterH}, {"repeatTime", repeats.times}})) {
        return;
    }
    const Area area = OperandAreaOf(call, dst);
    const bool transposes = params.enTranspose || area == kL0b;
    CheckWindows(call, whole, dst.type, area, transposes);

    // The repeats lie side by side, or one under another, as one matrix.
    const int64_t width = ElementsPerBlock(dst.type), rowsEach = RoundUp(params.mExtension, kFractalRows), stripsEach = CeilDiv(params.kExtension, width);
    int64_t rows = rowsEach * (repeats.mode == 0 ? repeats.times : 1), strips = stripsEach * (repeats.mode == 1 ? repeats.times : 1);
    if (transposes) {
        rows = RoundUp(rows, width);
        strips = RoundUp(strips, CeilDiv(kFractalRows, width));
    }
    if (skipsArithmetic) {
        return Instruction(call, PIPE_MTE1).Write(area, "dst", dst, {{0, strips * rows * kBlock}}, Data(kU8, 0));
    }
    Pieces pieces;
    for (int64_t turn = 0; turn < repeats.times; ++turn) {
        const int64_t down = repeats.mode == 0 ? turn : 0, across = turn - down;
        for (int64_t strip = 0; strip < stripsEach; ++strip) {
            AddStrip(pieces, whole, params.kStartPt / width + across * repeats.stride + strip, params.mStartPt + down * repeats.stride * kFractalRows,
                     params.mExtension, ((across * stripsEach + strip) * rows + down * rowsEach) * kBlock);
        }
    }
    Instruction load(call, PIPE_MTE1);
    Data data = Gathered(load, src, pieces, strips * rows * kBlock);
    if (transposes) {
        data = Transposed(data, rows);
        rows = std::exchange(strips, rows / width) * width;
    }

    const int64_t tall = rows / kFractalRows;
    if (Has(Trait::kNzLeftMatrix) && !isStrided && tall != CeilDiv(params.enTranspose ? params.kExtension : params.mExtension, kFractalRows)) {
        Object(call, Rule::kUnsupported, {"on ", kArch, " it takes the stride of dst from enTranspose and one repeat, which is wrong here; use LoadDataWithStride"});
    }
    const Runs written = area == kL0a && !Has(Trait::kNzLeftMatrix) ? Fractals(strips, 1, tall, strips)
                                                                    : Fractals(strips, isStrided ? *modes.windowStride : tall, tall, 1);
    RequireDistinct(call, written);
    load.Write(area, "dst", dst, written, data);
    load.CountTransfer(kL1, area, data);
}

void LoadWindows(const Call& call, const Local& dst, const Local& src, const LoadData3DParamsV2Pro& params)
{
    const auto extent = [&](int index) { return static_cast<uint16_t>(params.extConfig >> 16 * index); };
    const auto filter = [&](int index) { return static_cast<uint8_t>(params.filterConfig >> 8 * index); };
    const WindowFields fields{{}, 0, 0, params.channelSize, extent(0), extent(1), extent(2), extent(3), filter(0), filter(1), filter(2), filter(3),
                              filter(4), filter(5), params.enTranspose, params.enSmallK, params.filterSizeW, params.filterSizeH, params.fMatrixCtrl};
    LoadWindows(call, dst, src, fields, false, nullptr, Has(Trait::kNzLeftMatrix));
}

void SetPaddingBits(uint32_t bits) { ThisCore().cube.paddingBits = bits; }

}  // namespace AscendC::Model

namespace AscendC {

void SetFmatrix(uint16_t l1H, uint16_t l1W, const uint8_t padList[4], const FmatrixMode& mode, Model::Site site)
{
    if (mode != FmatrixMode::FMATRIX_LEFT) {
        Model::Fail({"SetFmatrix", site}, Model::Rule::kUnsupported, {"it takes only FMATRIX_LEFT, which serves both matrices"});
    }
    Model::SetMap({"SetFmatrix", site}, l1H, l1W, padList);
}

void SetLoadDataRepeat(const LoadDataRepeatParam& params, Model::Site site)
{
    Model::SetRepeats({"SetLoadDataRepeat", site}, params.repeatStride, params.repeatTime, params.repeatMode);
}

void SetLoadDataRepeatWithStride(const LoadDataRepeatParamWithStride& params, Model::Site site)
{
    const Model::Call call{"SetLoadDataRepeatWithStride", site};
    Model::Require(call, Model::Trait::kNzLeftMatrix);
    Model::SetRepeats(call, params.repeatStride, params.repeatTime, params.repeatMode);
    Model::ThisCore().cube.windowStride = params.dstStride;
}

void SetLoadDataBoundary(uint32_t bytes, Model::Site site)
{
    const Model::Call call{"SetLoadDataBoundary", site};
    Model::Require(call, Model::Trait::kSparseProducts);
    if (bytes != 0) {
        Model::RequireRange(call, Model::Rule::kArgument, "a boundary", bytes, 1024, Model::CapacityOf(Model::kL1));
    }
    Model::ThisCore().cube.boundary = bytes;
}

}  // namespace AscendC
