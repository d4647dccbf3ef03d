#include "model/breach.h"

#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "model/machine.h"
#include "model/recording.h"

namespace AscendC::Model {
namespace {

constexpr const char* kRuleNames[] = {
    "alignment", "fractal", "whole-blocks", "copy-params", "copy-pad-params", "padding", "repeat", "mask", "empty", "overlap",
    "pipe", "buffer-count", "depth", "protocol", "sync", "auto-sync", "copy-order", "event", "unit-flag", "cross-core",
    "cache", "block-count", "compare", "scratch", "cast", "saturation", "bounds", "undefined", "unsupported",
    "argument", "trap",
};
static_assert(sizeof kRuleNames / sizeof *kRuleNames == static_cast<int>(Rule::kTrap) + 1);

void Print(const char* severity, const Call& call, Rule rule, Message message)
{
    std::fflush(stdout);
    std::fprintf(stderr, "%s:%d: %s: %s: ", call.site.file, call.site.line, severity, call.name);
    for (const Piece& piece : message) {
        if (piece.text) {
            std::fputs(piece.text, stderr);
        } else if (piece.call) {
            std::fprintf(stderr, "%s at %s:%d", piece.call->name, piece.call->site.file, piece.call->site.line);
        } else {
            std::fprintf(stderr, "%" PRId64, piece.number);
        }
    }
    std::fprintf(stderr, " [%s]\n", kRuleNames[static_cast<int>(rule)]);
}

[[noreturn]] void Stop()
{
    if (const Core* core = runningCore) {
        std::fprintf(stderr, "  note: on %s%" PRId64 " of the model of %d\n", ThisLaunch().KindOf(core->id), core->index, kArch);
    }
    std::_Exit(1);
}

}  // namespace

void Fail(const Call& call, Rule rule, Message message)
{
    Print("error", call, rule, message);
    Stop();
}

void Object(const Call& call, Rule rule, Message message)
{
    static const bool isLenient = std::getenv("OPDSL_MODEL_LENIENT") != nullptr;
    if (skipsArithmetic) {
        return;
    }
    if (!isLenient) {
        Print("error", call, rule, message);
        // A chip does not stop at these two either, but what it then computes is arbitrary.
        const bool isAboutData = rule == Rule::kUndefined || rule == Rule::kBounds;
        std::fprintf(stderr, "  hint: %s; with --lenient it is only a warning\n",
                     isAboutData ? "this is a bug, unless nothing uses those bytes" : "a chip may tolerate this");
        Stop();
    }
    static std::vector<std::pair<Site, Rule>> reported;
    for (const auto& [site, broken] : reported) {
        if (site.file == call.site.file && site.line == call.site.line && broken == rule) {
            return;
        }
    }
    reported.emplace_back(call.site, rule);
    Print("warning", call, rule, message);
}

void RequireRange(const Call& call, Rule rule, const char* what, int64_t value, int64_t least, int64_t most)
{
    if (value < least || value > most) {
        Fail(call, rule, {what, " is ", value, ", not from ", least, " to ", most});
    }
}

void RequireWork(const Call& call, const char* what, int64_t amount)
{
    if (amount < 0) {
        Fail(call, Rule::kArgument, {what, " is ", amount});
    }
    if (amount == 0) {
        (Has(Trait::kSkipsEmptyCalls) ? Object : Fail)(call, Rule::kEmpty, {what, " is 0, which not every chip promises to skip"});
    }
}

void RequireDefined(const Call& call, const char* verb, const Data& data)
{
    const int64_t first = FirstNonZero(data.undefined.data(), data.undefined.size()) * 8 / BitsOf(data.type);
    for (int64_t i = first; !data.IsDefined() && i < data.Count(); ++i) {
        if (!data.IsDefined(i)) {
            return Object(call, Rule::kUndefined, {UnitOf(data.type), " ", i, " of the ", data.Count(), " that it ", verb,
                          " is undefined; it comes from ", data.origin.what, " ", data.origin.call});
        }
    }
}

}  // namespace AscendC::Model
