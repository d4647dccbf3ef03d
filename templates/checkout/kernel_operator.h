// Many vector calls test their dtypes only at run time, and leave it to an intrinsic to fail the
// build. The stubs take any dtype, so this makes those tests at compile time instead.
#pragma once

#if __has_include(<kernel_log.h>)
#include <string_view>

#include <kernel_log.h>

// Comparisons and GatherMask have a test in each branch of a run-time `if`, so not all must hold.
constexpr bool StubTestsDtype(std::string_view file, std::string_view condition)
{
    const auto has = [name = file.substr(file.rfind('/') + 1)](const char* part) { return name.find(part) != name.npos; };
    return has("_vec_") && !has("_cmp_") && !has("_gather_mask_") && condition.find("SupportType<") <= 1;
}

#undef ASCENDC_ASSERT
#define ASCENDC_ASSERT(condition, ...)                                                                                 \
    static_assert(!StubTestsDtype(__FILE__, #condition) || (__builtin_constant_p(condition) ? bool(condition) : true), \
                  "the call does not take this dtype: " #condition)
#endif

#include_next <kernel_operator.h>
