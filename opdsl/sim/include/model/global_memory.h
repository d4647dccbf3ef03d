// Device allocations, and the record of which calls have touched their bytes. Not for kernels.
#pragma once

#include <functional>
#include <list>

#include "model/machine.h"

namespace AscendC::Model {

constexpr int64_t kCacheLine = 64;
constexpr const char* kLineGoesBackWhole = "; a scalar store's 64-byte cache line goes back whole";
constexpr int64_t kSlack = 2 * kBlock;  // the runtime rounds a size up and adds a block
constexpr int kCoarsestGrain = 8;  // in bits of an address

// One call's use of some bytes. It heads a list, whose tail is the earlier uses that it does not stand for.
struct Access {
    enum Kind : uint32_t {
        kPlain,
        kPoll,    // a scalar read of a line just dropped from the cache, as in a wait for a flag
        kAtomic,  // and above, for each operation and type: only equal ones commute
    };

    Stamp stamp;
    uint32_t core : 20;
    uint32_t pipe : 3;
    uint32_t kind : 9;
    uint32_t tail;
};

// For each grain of an allocation, the head of a list of accesses. 0 is the empty list.
using Lists = std::vector<uint32_t>;

struct Allocation {
    bool IsDefined(const Run& run) const;
    void SetDefined(const Run& run, bool isDefined);

    uint8_t* memory;
    int64_t size;
    Bytes undefined;  // a mask for each byte, or empty if all are defined
    // Of the current launch. A grain is as coarse as every access so far allows.
    int grainBits = kCoarsestGrain;
    Lists writers{}, readers{};
};

std::list<Allocation>& Allocations();
Allocation* Holding(const void* pointer);

// Where a tensor starts.
struct Place {
    Allocation& allocation;
    int64_t start;
};

// Reports the runs of a tensor that leave it or its allocation. With `mayOverrun`, a lenient run goes on however far they end.
Place Locate(const Call& call, const char* role, const Global& tensor, const Run* runs, size_t count, const char* verb, bool mayOverrun = false);

// One instruction's accesses to one allocation. Each is checked against all the earlier ones that it
// conflicts with, so a race is found whichever of the two calls the model runs first.
class Visit {
public:
    Visit(const Instruction& instruction, const char* role, Allocation& allocation, uint32_t kind = Access::kPlain);

    void Read(const Run& run);
    void Write(const Run& run, const uint8_t* bytes);
    // Of the line of a scalar store.
    void RequireAfterStores(const Run& line);

private:
    enum Harm { kHarmful, kSameValues, kZeros, kWholeLine };

    void FitGrain(const Run& run);
    bool Follows(const Access& other) const;
    bool RequireAfter(uint32_t list, const Run& run, int64_t byte, bool writes, bool otherWrites, Harm harm = kHarmful) const;
    uint32_t WithoutCovered(uint32_t list) const;
    uint32_t Onto(uint32_t list);

    const Instruction& instruction_;
    const char* role_;
    Allocation& allocation_;
    const uint32_t kind_;
    uint32_t head_ = 0;  // the last that it has made
};

// The first store to these bytes that `accepts`, among those that no later one stands for.
const Access* FindWriter(const Allocation& allocation, const Run& run, const std::function<bool(const Access&)>& accepts);
// Whether this core has written each byte itself, or waited for all that have.
bool IsWrittenForThisCore(const Allocation& allocation, const Run& run);
// The manual has every core clear all the flags of a software barrier, so that is no race.
void AllowRacingZeros(const Allocation& allocation, const Run& run);
void FinishGlobalAccesses();

// Reports an access that a scalar store's line may reach memory after.
void RequireWrittenBack(const Instruction& access, const char* role, const Allocation& allocation, const Run& run, bool writes);
// For a scalar read that has met another core's scalar store: what that core had done when it cleaned the line.
void LearnFromFlag(int writer, const uint8_t* line);
void FinishCache();  // of a core
void ForgetWriteBacks();

}  // namespace AscendC::Model
