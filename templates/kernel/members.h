// Goes through the members of tensor lists, as the host has dealt them out.
#pragma once

#include "opdsl_helpers.h"

namespace opdsl {

__aicore__ inline int64_t WordAt(GM_ADDR words, int64_t at)
{
    AscendC::GlobalTensor<int64_t> tensor;
    tensor.SetGlobalBuffer(reinterpret_cast<__gm__ int64_t*>(words));
    return tensor.GetValue(at);
}

// A list is laid out as `ListTensorDesc` reads it, which not every chip has: its first word says where the addresses start.
__aicore__ inline GM_ADDR MemberOf(GM_ADDR list, int64_t member)
{
    return reinterpret_cast<GM_ADDR>(WordAt(list, WordAt(list, 0) / sizeof(int64_t) + member));
}

// This core's number, as a member counts them.
__aicore__ inline int64_t CoreFrom(int64_t first)
{
    return (AscendC::GetBlockIdx() + AscendC::GetBlockNum() - first) % AscendC::GetBlockNum();
}

// This core's own members, and then those that all work on. So a core that has no part in those holds nobody up.
template <typename Tiling>
class Members {
public:
    __aicore__ inline explicit Members(GM_ADDR table)
        : table_(table), at_(WordAt(table, AscendC::GetBlockIdx())), end_(WordAt(table, AscendC::GetBlockIdx() + 1))
    {
    }

    // False after the last.
    __aicore__ inline bool Next()
    {
        if (at_ == end_ && areOwn_) {
            at_ = 1 + AscendC::GetBlockNum(), end_ = WordAt(table_, 0), areOwn_ = false;
        }
        if (at_ == end_) {
            return false;
        }
        for (int64_t& word : words_) {
            word = WordAt(table_, at_++);
        }
        return true;
    }

    union {
        Tiling tiling;
        int64_t words_[sizeof(Tiling) / sizeof(int64_t)];
    };

private:
    GM_ADDR table_;
    int64_t at_, end_;
    bool areOwn_ = true;
};

}  // namespace opdsl
