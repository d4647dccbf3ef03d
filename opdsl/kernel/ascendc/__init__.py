"""The tile IR as Ascend C. No other part of the compiler writes C++."""
