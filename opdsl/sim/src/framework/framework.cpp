// Stands in for the vendor's framework around one registered operator.
//
// Without arguments, the program prints the definition: a line for each input, output and attr.
// Otherwise the arguments are a call, in the order of those lines:
//   an operand is its count of tensors, and for each: dtype, origin format and shape, storage format and shape, file, offset, bytes;
//   an attr is its count of items and then those, or `default`;
//   a shape is its rank and then its sizes.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#include "acl/acl.h"
#include "lib/workspace.h"
#include "model/chip.h"
#include "model/registered_kernel.h"
#include "register/op_def_registry.h"

namespace AscendC::Model {
namespace {

using Definition = ops::OpDef::Record;
using Words = std::vector<int64_t>;

#define OPDSL_NAME(name) #name,
const std::vector<std::string> kDtypeNames = {OPDSL_GE_DTYPES(OPDSL_NAME)}, kFormatNames = {OPDSL_GE_FORMATS(OPDSL_NAME)};
constexpr size_t kReportWords = 9;  // a rank and 8 sizes

void Demand(bool holds, const std::string& failure)
{
    if (!holds) {
        throw std::runtime_error(failure);
    }
}

std::string Spelt(const gert::Shape& shape)
{
    std::string text;
    for (const int64_t size : shape.sizes) {
        text += (text.empty() ? "" : ", ") + std::to_string(size);
    }
    return "[" + text + "]";
}

void Describe(const Definition& op)
{
    for (const auto* operands : {&op.inputs, &op.outputs}) {
        for (const ops::OpParamDef& each : *operands) {
            std::printf("%s %s %s", operands == &op.inputs ? "input" : "output", each.name.c_str(), each.presence == ops::DYNAMIC ? "list" : "one");
            for (const ge::Format format : each.formats) {
                std::printf(" %s", kFormatNames[format].c_str());
            }
            std::printf("\n");
        }
    }
    for (const ops::OpAttrDef& each : op.attrs) {
        std::printf("attr %s %s %s\n", each.name.c_str(), each.kind.c_str(), each.presence == ops::OPTIONAL ? "optional" : "required");
    }
}

// Reading a call

class Arguments {
public:
    Arguments(int count, char** words) : next_(words + 1), end_(words + count) {}

    std::string Text() { return Demand(next_ < end_, "the call ends early"), *next_++; }
    int64_t Number() { return std::stoll(Text()); }

    template <typename Enum>
    Enum Among(const std::vector<std::string>& names)
    {
        const std::string name = Text();
        const auto found = std::find(names.begin(), names.end(), name);
        Demand(found != names.end(), "the registry has no " + name);
        return static_cast<Enum>(found - names.begin());
    }

    gert::Shape Shape()
    {
        gert::Shape shape;
        for (int64_t rank = Number(); rank > 0; --rank) {
            shape.AppendDim(Number());
        }
        return shape;
    }

private:
    char **next_, **end_;
};

struct Member : gert::Tensor {
    explicit Member(Arguments& arguments)
    {
        dtype = arguments.Among<ge::DataType>(kDtypeNames);
        originFormat = arguments.Among<ge::Format>(kFormatNames), origin = arguments.Shape();
        storageFormat = arguments.Among<ge::Format>(kFormatNames), storage = arguments.Shape();
        file = arguments.Text(), offset = arguments.Number(), bytes = arguments.Number();
    }

    std::string file;
    int64_t offset, bytes;
    GM_ADDR memory = nullptr;
};

struct Operand {
    const ops::OpParamDef& declared;
    bool isOutput;
    std::vector<Member> members;
};

class Attr {
public:
    Attr(const ops::OpAttrDef& declared, Arguments& arguments)
    {
        std::vector<std::string> items = declared.defaults;
        if (const std::string count = arguments.Text(); count != "default") {
            items.resize(std::stoll(count));
            std::generate(items.begin(), items.end(), [&] { return arguments.Text(); });
        }
        isList_ = declared.kind.rfind("List", 0) == 0;
        const std::string kind = declared.kind.substr(isList_ ? 4 : 0);
        for (const std::string& item : items) {
            if (kind == "String") {
                Add(item.c_str(), item.size() + 1);
            } else if (kind == "Float") {
                Add(static_cast<float>(std::strtod(item.c_str(), nullptr)));
            } else if (kind == "Bool") {
                Add(item != "0");
            } else {
                Add(std::strtoull(item.c_str(), nullptr, 10));
            }
        }
        list_ = {bytes_.data(), items.size()};
    }

    const void* Value() const { return isList_ ? &list_ : list_.data; }

private:
    void Add(const char* data, size_t count) { bytes_.insert(bytes_.end(), data, data + count); }
    template <typename T>
    void Add(T value) { Add(reinterpret_cast<const char*>(&value), sizeof value); }

    std::vector<char> bytes_;
    gert::ContinuousVector list_{};
    bool isList_;
};

// The host's side

void CheckColumns(const std::vector<Operand>& operands)
{
    const size_t columns = operands.at(0).declared.dtypes.size();
    std::vector<bool> fits(columns, true);
    std::string given;
    for (const auto& [declared, isOutput, members] : operands) {
        Demand(declared.dtypes.size() == columns && declared.formats.size() == columns,
               "the lists of dtypes and formats in the definition differ in length, at `" + declared.name + "`");
        Demand(!members.empty() || declared.presence != ops::REQUIRED, "`" + declared.name + "` is required, and this case has none");
        for (const Member& each : members) {
            for (size_t at = 0; at < columns; ++at) {
                fits[at] = fits[at] && declared.dtypes[at] == each.dtype && declared.formats[at] == each.storageFormat;
            }
        }
        if (!members.empty()) {
            given += (given.empty() ? "`" : ", `") + declared.name + "` " + kDtypeNames[members[0].dtype] + " " + kFormatNames[members[0].storageFormat];
        }
    }
    Demand(std::count(fits.begin(), fits.end(), true) > 0, "no column of the definition has " + given);
}

gert::Node NodeOf(const std::vector<Operand>& operands, const std::list<Attr>& attrs)
{
    gert::Node node;
    for (const auto& [declared, isOutput, members] : operands) {
        const bool keepsPlace = isOutput && members.empty() && declared.presence == ops::OPTIONAL;
        (isOutput ? node.outputs : node.inputs).Add(keepsPlace ? std::vector<gert::Tensor>(1) : std::vector<gert::Tensor>(members.begin(), members.end()));
    }
    for (const Attr& each : attrs) {
        node.attrs.values.push_back(each.Value());
    }
    return node;
}

// A graph would allocate the outputs by what these functions say.
void CheckInference(const Definition& op, const std::vector<Operand>& operands, gert::Node node)
{
    std::fill(node.outputs.tensors.begin(), node.outputs.tensors.end(), gert::Tensor());
    gert::InferDataTypeContext types(node);
    gert::InferShapeContext shapes(node);
    Demand(!op.inferDataType || op.inferDataType(&types) == ge::GRAPH_SUCCESS, "the inference of dtypes refuses this case");
    Demand(!op.inferShape || op.inferShape(&shapes) == ge::GRAPH_SUCCESS, "the inference of shapes refuses this case");
    for (size_t output = 0; output < op.outputs.size(); ++output) {
        const auto& [declared, isOutput, members] = operands[op.inputs.size() + output];
        for (size_t at = 0; at < members.size(); ++at) {
            const gert::Tensor &inferred = *node.outputs.Of(output, at), &wanted = members[at];
            const auto agree = [&, isOpen = declared.isReported](int64_t size, int64_t own) { return size == own || (size == -1 && isOpen); };
            const Words &sizes = inferred.origin.sizes, &own = wanted.origin.sizes;
            Demand(!op.inferDataType || inferred.dtype == wanted.dtype,
                   "`" + declared.name + "` is inferred as " + kDtypeNames[inferred.dtype] + ", and is " + kDtypeNames[wanted.dtype]);
            Demand(!op.inferShape || std::equal(sizes.begin(), sizes.end(), own.begin(), own.end(), agree),
                   "`" + declared.name + "` is inferred as " + Spelt(inferred.origin) + ", and is " + Spelt(wanted.origin));
        }
    }
}

// The device's side

// With a copy of `data` at its start. The program's end frees it.
GM_ADDR OnDevice(size_t room, const void* data = nullptr, size_t bytes = 0)
{
    void* memory = nullptr;
    Demand(aclrtMalloc(&memory, std::max<size_t>(room, 1), ACL_MEM_MALLOC_HUGE_FIRST) == ACL_SUCCESS, "cannot allocate " + std::to_string(room) + " bytes");
    if (bytes > 0) {
        aclrtMemcpy(memory, room, data, bytes, ACL_MEMCPY_HOST_TO_DEVICE);
    }
    return static_cast<GM_ADDR>(memory);
}

GM_ADDR OnDevice(const Words& words) { return OnDevice(8 * words.size(), words.data(), 8 * words.size()); }

void Transfer(const Member& member, std::string& data, bool writes)
{
    std::FILE* file = std::fopen(member.file.c_str(), writes ? "r+b" : "rb");
    bool isWhole = file && std::fseek(file, member.offset, SEEK_SET) == 0 &&
                   (writes ? std::fwrite(data.data(), 1, data.size(), file) : std::fread(data.data(), 1, data.size(), file)) == data.size();
    isWhole &= file && std::fclose(file) == 0;
    Demand(isWhole, (writes ? "cannot write " : "cannot read ") + member.file);
}

// As `ListTensorDesc` reads it, which has the shapes only if they are of one rank.
GM_ADDR ListOf(const std::vector<Member>& members)
{
    const size_t rank = members[0].storage.GetDimNum();
    Words words = {0, static_cast<int64_t>(members.size() << 32), 0xFFFFFFFF};
    if (rank > 0 && std::all_of(members.begin(), members.end(), [&](const Member& each) { return each.storage.GetDimNum() == rank; })) {
        words.resize(1);
        for (size_t at = 0; at < members.size(); ++at) {
            words.push_back(rank | (at == 0 ? members.size() : at) << 32);
            words.insert(words.end(), members[at].storage.sizes.begin(), members[at].storage.sizes.end());
        }
    }
    words[0] = 8 * words.size();
    for (const Member& each : members) {
        words.push_back(reinterpret_cast<int64_t>(each.memory));
    }
    return OnDevice(words);
}

// An output under an input's name is that input. Any other starts with all its bits set, so that what is left unwritten shows.
GM_ADDR Place(Operand& operand, const std::vector<Operand>& all)
{
    const Operand& first = *std::find_if(all.begin(), all.end(), [&](const Operand& each) { return each.declared.name == operand.declared.name; });
    for (size_t at = 0; at < operand.members.size(); ++at) {
        Member& member = operand.members[at];
        if (&first != &operand) {
            member.memory = first.members.at(at).memory;
            continue;
        }
        std::string data(member.bytes, '\xFF');
        if (!operand.isOutput) {
            Transfer(member, data, false);
        }
        member.memory = OnDevice(data.size(), data.data(), data.size());
    }
    return operand.members.empty() ? nullptr : operand.declared.presence == ops::DYNAMIC ? ListOf(operand.members) : operand.members[0].memory;
}

// The result lies together at the start of its memory.
int64_t ReportedBytes(const Operand& output, const uint64_t* report)
{
    const Member& member = output.members.at(0);
    gert::Shape shape;
    shape.sizes.assign(report + 1, report + 1 + std::min<uint64_t>(report[0] & 0x7FFFFFFF, kReportWords - 1));
    const auto isWithin = [](int64_t size, int64_t bound) { return 0 <= size && size <= bound; };
    Demand(std::equal(shape.sizes.begin(), shape.sizes.end(), member.origin.sizes.begin(), member.origin.sizes.end(), isWithin),
           "the kernel reports " + Spelt(shape) + " for `" + output.declared.name + "`, whose bound is " + Spelt(member.origin));
    return member.bytes == 0 ? 0 : static_cast<__int128>(member.bytes) * shape.GetShapeSize() / member.origin.GetShapeSize();
}

void Launch(const std::function<void(GM_ADDR const*)>& kernel, size_t parameters, std::vector<Operand>& operands, gert::TilingContext& tiling)
{
    std::vector<GM_ADDR> addresses;
    size_t reported = 0;
    for (Operand& each : operands) {
        addresses.push_back(Place(each, operands));
        reported += each.declared.isReported;
    }
    GM_ADDR reports = OnDevice(Words(reported * kReportWords, -1));
    addresses.insert(addresses.end(), reported > 0, reports);
    GM_ADDR workspace = tiling.workspaceBytes > 0 ? OnDevice(tiling.workspaceBytes) : nullptr;
    const bool hasOwnPart = static_cast<int64_t>(tiling.workspaceBytes) > ThisChip().reservedWorkspace;
    addresses.push_back(hasOwnPart ? workspace + ThisChip().reservedWorkspace : nullptr);
    Demand(tiling.data.GetDataSize() <= tiling.data.GetCapacity(), "the tiling data is larger than the kernel's struct");
    addresses.push_back(OnDevice(tiling.data.GetCapacity(), tiling.data.GetData(), tiling.data.GetDataSize()));
    Demand(addresses.size() == parameters,
           "the kernel has " + std::to_string(parameters) + " parameters, and the definition makes " + std::to_string(addresses.size()));

    registration.tilingKey = tiling.key;
    Model::Launch({"the tiling function", 0}, [&] { SetSysWorkspace(workspace), kernel(addresses.data()); }, Grid(tiling.blocks))();
    Demand(registration.knowsKey || !registration.testsKey, "the kernel has no branch for the tiling key " + std::to_string(tiling.key));

    for (const Operand& each : operands) {
        for (const Member& member : each.isOutput ? each.members : std::vector<Member>()) {
            std::string data(each.declared.isReported ? ReportedBytes(each, reinterpret_cast<const uint64_t*>(reports)) : member.bytes, 0);
            if (!data.empty()) {
                aclrtMemcpy(data.data(), data.size(), member.memory, data.size(), ACL_MEMCPY_DEVICE_TO_HOST);
            }
            Transfer(member, data, true);
        }
        reports += each.declared.isReported * kReportWords * sizeof(uint64_t);
    }
}

void Run(const Definition& op, const std::function<void(GM_ADDR const*)>& kernel, size_t parameters, Arguments arguments)
{
    std::vector<Operand> operands;
    for (const auto* side : {&op.inputs, &op.outputs}) {
        for (const ops::OpParamDef& declared : *side) {
            operands.push_back({declared, side == &op.outputs, {}});
            for (int64_t count = arguments.Number(); count > 0; --count) {
                operands.back().members.emplace_back(arguments);
            }
        }
    }
    std::list<Attr> attrs;
    for (const ops::OpAttrDef& declared : op.attrs) {
        attrs.emplace_back(declared, arguments);
    }
    CheckColumns(operands);
    gert::Node node = NodeOf(operands, attrs);
    gert::TilingContext tiling(node, registration.tilingCapacity);
    Demand(op.core.tile != nullptr, "the definition has no tiling function");
    Demand(op.core.tile(&tiling) == ge::GRAPH_SUCCESS, "the tiling function refuses this case");
    CheckInference(op, operands, node);
    Launch(kernel, parameters, operands, tiling);
}

}  // namespace

int RunFramework(std::function<void(GM_ADDR const*)> kernel, size_t parameters, int count, char** words)
try {
    const auto& definitions = ops::OpDef::Registered();
    Demand(definitions.size() == 1, "op_host registers " + std::to_string(definitions.size()) + " operators, not one");
    count > 1 ? Run(*definitions[0], kernel, parameters, Arguments(count, words)) : Describe(*definitions[0]);
    return 0;
} catch (const std::exception& failure) {
    std::fprintf(stderr, "error: %s\n", failure.what());
    return 1;
}

}  // namespace AscendC::Model
