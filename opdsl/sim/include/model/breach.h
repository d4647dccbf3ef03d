// The rules that a kernel can break, and how a breach is reported at the kernel's own line.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <type_traits>

namespace AscendC::Model {

struct Site {
    const char* file;
    int line;

    static constexpr Site Here(const char* file = __builtin_FILE(), int line = __builtin_LINE())
    {
        return {file, line};
    }
};

// The last parameter of each API. A default argument is evaluated where the call is written.
#define OPDSL_SITE ::AscendC::Model::Site site = ::AscendC::Model::Site::Here()

struct Call {
    const char* name;
    Site site;
};

enum class Rule {
    kAlignment, kFractal, kWholeBlocks, kCopyParams, kCopyPadParams, kPadding, kRepeat, kMask, kEmpty, kOverlap,
    kPipe, kBufferCount, kDepth, kProtocol, kSync, kAutoSync, kCopyOrder, kEvent, kUnitFlag, kCrossCore, kCache,
    kBlockCount, kCompare, kScratch, kCast, kSaturation, kBounds, kUndefined, kUnsupported, kArgument, kTrap,
};

// A part of a message: text, a number, or a call with its place.
struct Piece {
    Piece(const char* text) : text(text) {}
    Piece(const Call& call) : call(&call) {}
    template <typename T, typename = std::enable_if_t<std::is_integral_v<T>>>
    Piece(T number) : number(static_cast<int64_t>(number)) {}

    const char* text = nullptr;
    const Call* call = nullptr;
    int64_t number = 0;
};

using Message = std::initializer_list<Piece>;

// For what a chip would get wrong. It ends the program with status 1.
[[noreturn]] void Fail(const Call& call, Rule rule, Message message);

// For what a chip may get away with. A lenient run warns, once for each line, and goes on.
void Object(const Call& call, Rule rule, Message message);

void RequireRange(const Call& call, Rule rule, const char* what, int64_t value, int64_t least, int64_t most);

}  // namespace AscendC::Model
