// The ways out of L0C: to global memory, to L1, and to the unified buffers of the block.
#include "model/fixpipe.h"

#include "model/cube.h"
#include "model/global_memory.h"

namespace AscendC::Model {
namespace {

enum Scaling { kUnscaled, kByOneWord, kByColumn };

struct Conversion {
    Types sums, results;
    Scaling scaling;
};

// From REQ8 on, each mode is followed by its twin with a word for each column.
Conversion ConversionOf(const Call& call, QuantMode_t mode, DType sum)
{
    constexpr Types kBytes = SetOf(kI8, kU8), kFloat = SetOf(kF32), kInteger = SetOf(kI32);
    constexpr std::pair<Types, Types> kScaled[] = {
        {kInteger, kBytes}, {kInteger, SetOf(kF16)}, {kFloat, kBytes}, {kFloat, SetOf(kF16)}, {kFloat, SetOf(kBf16)},
        {kInteger, SetOf(kBf16)}, {kFloat, kFloat}, {kFloat, SetOf(kE4m3)}, {kFloat, SetOf(kHif8)},
    };
    if (mode < REQ8) {
        return mode == NoQuant ? Conversion{kFloat | kInteger, SetOf(sum), kUnscaled} : Conversion{kFloat, SetOf(mode == F322F16 ? kF16 : kBf16), kUnscaled};
    }
    if (mode >= QF322HIF8_PRE_HYBRID || (mode > VQF322B8_PRE && !Has(Trait::kWideFixpipe))) {
        Fail(call, Rule::kUnsupported, {"the model of ", kArch, " does not have this quantPre"});
    }
    const auto [sums, results] = kScaled[(mode - REQ8) / 2];
    return {sums, results, (mode - REQ8) % 2 == 0 ? kByOneWord : kByColumn};
}

std::vector<int64_t> WordsOf(Instruction& drain, const Local* given, const Drain& params, Scaling scaling)
{
    const Call& call = drain.call;
    const CubeModes& modes = drain.core.cube;
    const bool isPreset = params.form == FixpipeForm::kDataCopy;
    if (!isPreset && (scaling == kByColumn) != (given != nullptr)) {
        Fail(call, Rule::kArgument, {given ? "it has cbufWorkspace, and quantPre is not a mode by columns" : "its quantPre needs cbufWorkspace"});
    }
    if (isPreset && (scaling == kByOneWord ? !modes.quantWord : scaling == kByColumn && !modes.quantWords)) {
        Fail(call, Rule::kProtocol, {"its quantPre needs ", scaling == kByOneWord ? "SetFixpipePreQuantFlag" : "SetFixPipeConfig", " first"});
    }
    if (scaling != kByColumn) {
        return std::vector<int64_t>(scaling == kByOneWord ? params.nSize : 0, isPreset ? modes.quantWord.value_or(0) : params.deqScalar);
    }
    const Runs runs{{0, params.nSize * int64_t{sizeof(uint64_t)}}};
    Data words = isPreset ? drain.Read(kFixpipeBuffer, "the quantisation words", *modes.quantWords, runs) : drain.Read(kL1, "cbufWorkspace", *given, runs);
    words.type = kU64;
    RequireDefined(call, "scales by", words);
    if (!isPreset) {
        drain.CountTransfer(kL1, kFixpipeBuffer, words);
    }
    return words.Integers();
}

// The matrices, with the stride of their sources in bytes.
Matrices MatricesOf(const Call& call, const Drain& params)
{
    if (params.config.format == CO2Layout::NZ) {
        return {};
    }
    const std::optional<Matrices> preset = ThisCore().cube.matrices;
    if (params.form == FixpipeForm::kDataCopy && !preset) {
        Fail(call, Rule::kProtocol, {"nz2ndEn needs SetFixpipeNz2ndFlag first"});
    }
    Matrices matrices = params.form == FixpipeForm::kDataCopy ? *preset : params.matrices;
    if (!Has(Trait::kWideFixpipe)) {
        RequireRange(call, Rule::kCopyParams, "mSize", params.mSize, 0, 8192);
        if (matrices.count > 1) {
            RequireRange(call, Rule::kCopyParams, "srcNdStride", matrices.srcStride, 0, 512);
            RequireRange(call, Rule::kCopyParams, "dstNdStride", matrices.dstStride, 0, UINT16_MAX);
        }
    }
    RequireRange(call, Rule::kCopyParams, "srcNzC0Stride", matrices.rowStride, 1, params.unitFlag ? 1 : UINT16_MAX);
    matrices.srcStride *= Has(Trait::kWideFixpipe) ? kSumRowBytes : kSumFractalBytes;
    return matrices;
}

void CheckDrain(const Call& call, Area area, DType result, DType sum, const Drain& params, const Conversion& conversion)
{
    const CO2Layout format = params.config.format;
    if (params.form == FixpipeForm::kWide || format == CO2Layout::COLUMN_MAJOR || area == kUb) {
        Require({area == kUb ? "Fixpipe to the unified buffer" : "Fixpipe in this form", call.site}, Trait::kWideFixpipe);
    }
    if (!(conversion.sums & SetOf(sum)) || !(conversion.results & SetOf(result))) {
        Fail(call, Rule::kArgument, {"its quantPre does not take ", NameOf(sum), " to ", NameOf(result)});
    }
    if (area == kL1 && !Has(Trait::kWideFixpipe) && (format != CO2Layout::NZ || BitsOf(result) == 32)) {
        Fail(call, Rule::kUnsupported, {"on ", kArch, " it writes to L1 only as NZ, and in types of 8 or 16 bits"});
    }
    if (params.form != FixpipeForm::kDataCopy && params.config.isToUB != (area == kUb)) {
        Fail(call, Rule::kArgument, {"dst lies in ", NameOf(area), ", and isToUB in its config is ", params.config.isToUB ? "true" : "false"});
    }
    RequireRange(call, Rule::kCopyParams, "nSize", params.nSize, 0, 4095);
    if (params.isChannelSplit && (area != kGm || format != CO2Layout::NZ || sum != kF32 || result != kF32 || params.unitFlag)) {
        Fail(call, Rule::kArgument, {"a channel split is for float as NZ in global memory, without unitFlag"});
    }
    if (format == CO2Layout::NZ) {
        RequireMultiple(call, "nSize", params.nSize, params.isChannelSplit ? kFractalRows / 2 : kFractalRows, "for NZ");
    } else if (area != kGm) {
        const int64_t along = format == CO2Layout::ROW_MAJOR ? params.nSize : params.mSize;
        RequireMultiple(call, "dstStride", params.dstStride, ElementsPerBlock(result), "for whole blocks");
        RequireMultiple(call, "the length of a row", along, format == CO2Layout::ROW_MAJOR ? ElementsPerBlock(result) : 1, "for whole blocks");
    }
    if (format == CO2Layout::NZ && params.form == FixpipeForm::kV220 && Has(Trait::kWideFixpipe)) {
        Object(call, Rule::kUnsupported, {"on ", kArch, " the vendor's source counts this dstStride in elements, and its manual in blocks; use the chip's own parameters"});
    }
    if (area == kUb && params.split != 0) {
        RequireRange(call, Rule::kArgument, "dualDstCtl", params.split, 0, 2);
        RequireMultiple(call, params.split == 1 ? "mSize" : "nSize", params.split == 1 ? params.mSize : params.nSize, params.split == 1 ? 2 : 32, "to be split");
        if (format == CO2Layout::COLUMN_MAJOR || params.quantPre != NoQuant || params.reluEn) {
            Fail(call, Rule::kArgument, {"with dualDstCtl it cannot convert, apply ReLU or write DN"});
        }
    }
}

// What goes to one memory.
struct Delivery {
    Runs runs;
    Data data{kU8, 0};

    void Add(const Data& more)
    {
        const int64_t before = data.bytes.size();
        data.bytes.resize(before + more.bytes.size());
        data.undefined.resize(data.IsDefined() ? 0 : data.bytes.size());
        data.type = more.type;
        data.Take(before * 8 / BitsOf(more.type), more, 0, more.Count());
    }
};

// A window of a matrix that has `pitch` columns.
Data PartOf(const Data& matrix, int64_t pitch, int64_t first, int64_t rows, int64_t columns)
{
    Data part(matrix.type, rows * columns);
    for (int64_t row = 0; row < rows; ++row) {
        part.Take(row * columns, matrix, first + row * pitch, columns);
    }
    return part;
}

void Arrange(Delivery& delivery, const Data& matrix, int64_t m, int64_t start, const Drain& params)
{
    const int64_t size = BitsOf(matrix.type) / 8, n = matrix.Count() / m;
    const CO2Layout format = params.config.format;
    if (format != CO2Layout::NZ) {
        const auto [lines, length] = format == CO2Layout::ROW_MAJOR ? std::pair{m, n} : std::pair{n, m};
        for (int64_t line = 0; line < lines; ++line) {
            Append(delivery.runs, (start + line * params.dstStride) * size, length * size);
        }
        return format == CO2Layout::ROW_MAJOR ? delivery.Add(matrix) : delivery.Add(TransposedRows(matrix, m));
    }
    // Strips of bytes merge in pairs, and a last one stays as it is.
    const int64_t width = params.isChannelSplit ? kFractalRows / 2 : size == 1 ? 2 * kFractalRows : kFractalRows;
    const int64_t unit = Has(Trait::kWideFixpipe) && params.form != FixpipeForm::kDataCopy ? size : kBlock;
    for (int64_t column = 0; column < n; column += width) {
        const Data strip = PartOf(matrix, n, column, m, Std::min(width, n - column));
        Append(delivery.runs, column / width * params.dstStride * unit, strip.bytes.size());
        delivery.Add(strip);
    }
}

// `deliver(instruction, vector core, runs, data)` writes the result, or each half of it.
template <typename Deliver>
void DrainTo(const Call& call, Area area, DType result, const Local& src, const Local* given, const Drain& params, Deliver deliver)
{
    if (!RunsOnCube(call)) {
        return;
    }
    RequireIn(call, "src", src, kL0c);
    const Conversion conversion = ConversionOf(call, params.quantPre, src.type);
    CheckDrain(call, area, result, src.type, params, conversion);
    const Matrices matrices = MatricesOf(call, params);
    const int64_t m = params.mSize, n = params.nSize;
    if (!HasWork(call, {{"mSize", m}, {"nSize", n}, {"the number of matrices", matrices.count}})) {
        return;
    }
    if (params.form != FixpipeForm::kDataCopy) {
        Barrier(call, PIPE_FIX);  // as the vendor's call does
    }
    Instruction drain(call, PIPE_FIX);
    const std::vector<int64_t> words = WordsOf(drain, given, params, conversion.scaling);

    std::vector<Runs> sources(matrices.count);
    Runs all;
    for (int64_t i = 0; i < matrices.count; ++i) {
        for (int64_t strip = 0; strip < CeilDiv(n, kFractalRows); ++strip) {
            for (int64_t row = 0; row < m; ++row) {
                Append(sources[i], i * matrices.srcStride + (strip * params.srcStride + row * matrices.rowStride) * kSumRowBytes, kSumRowBytes);
            }
        }
        all.insert(all.end(), sources[i].begin(), sources[i].end());
    }
    PassUnitFlags(drain, src, all, params.unitFlag);

    const int split = area == kUb ? params.split : 0;
    std::vector<Delivery> deliveries(split == 0 ? 1 : 2);
    for (int64_t i = 0; i < matrices.count; ++i) {
        const Data sums = AsRows(drain.Read(kL0c, "src", src, sources[i]), m, kSumRowBytes, m, n * sizeof(float));
        const Data matrix = Fixpiped(call, drain.core.control, sums, n, words, params.reluEn, result);
        const int64_t rows = split == 1 ? m / 2 : m, columns = split == 2 ? n / 2 : n, start = i * matrices.dstStride;
        if (split == 0) {
            Arrange(deliveries[0], matrix, m, start, params);
        }
        for (int half = 0; split != 0 && half < 2; ++half) {
            Arrange(deliveries[half], PartOf(matrix, n, half * (split == 1 ? rows * n : columns), rows, columns), rows, start, params);
        }
    }
    for (size_t i = 0; i < deliveries.size(); ++i) {
        RequireDistinct(call, deliveries[i].runs);
        deliver(drain, split == 0 ? params.subBlock : i, deliveries[i].runs, deliveries[i].data);
        drain.CountTransfer(kL0c, area, deliveries[i].data);
    }
}

}  // namespace

void FixpipeTo(const Call& call, const Global& dst, const Local& src, const Local* words, const Drain& params)
{
    if (fixpipeOfBlock) {
        if (params.config.format != CO2Layout::ROW_MAJOR || params.form == FixpipeForm::kDataCopy) {
            Fail(call, Rule::kUnsupported, {"in the model, Matmul's callback can copy its block only with Fixpipe, to ND in GM"});
        }
        return fixpipeOfBlock(call, dst, src, words, params);
    }
    DrainTo(call, kGm, dst.type, src, words, params, [&](Instruction& drain, int, const Runs& runs, const Data& data) {
        const int64_t start = Locate(call, "dst", dst, nullptr, 0, "writes").start;
        if (params.config.format == CO2Layout::NZ && !IsMultiple(start, kBlock)) {
            Fail(call, Rule::kAlignment, {"dst starts at byte ", start, " of its allocation, and NZ needs a multiple of 32"});
        }
        drain.Write("dst", dst, runs, data);
    });
}

void FixpipeTo(const Call& call, const Local& dst, const Local& src, const Local* words, const Drain& params)
{
    const Area area = dst.Where() == kUb ? kUb : kL1;
    DrainTo(call, area, dst.type, src, words, params, [&](Instruction& drain, int subBlock, const Runs& runs, const Data& data) {
        area == kUb ? drain.WriteOn(VectorOfBlock(call, subBlock), kUb, "dst", dst, runs, data) : drain.Write(kL1, "dst", dst, runs, data);
    });
}

void ConfigureFixpipe(const Call& call, const Local& words, bool clearsUnitFlags)
{
    CubeModes& modes = ThisCore().cube;
    if (words.Where() != kL0c) {
        RequireIn(call, "the tensor", words, kFixpipeBuffer);
        modes.quantWords = Local{kU64, words.position, words.address, words.end};
    }
    if (clearsUnitFlags) {
        modes.unitFlags.clear();
    }
}

}  // namespace AscendC::Model

void AscendC::SetFixpipeNz2ndFlag(uint16_t ndNum, uint16_t srcNdStride, uint32_t dstNdStride)
{
    Model::ThisCore().cube.matrices = Model::Matrices{ndNum, srcNdStride, dstNdStride};
}

void AscendC::SetFixpipePreQuantFlag(uint64_t word) { Model::ThisCore().cube.quantWord = word; }
