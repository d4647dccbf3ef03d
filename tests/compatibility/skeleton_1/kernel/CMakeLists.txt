# With CANN 9 and its set_env.sh sourced:
#   cmake -B build && cmake --build build && build/centre_custom CASE_FOLDER
cmake_minimum_required(VERSION 3.16)

set(CMAKE_ASC_ARCHITECTURES "dav-2201" CACHE STRING "The architecture that this project was emitted for")
find_package(ASC REQUIRED)
project(centre_custom LANGUAGES ASC CXX)

add_executable(centre_custom main.cpp launch.asc)
# Only the vendor's compiler adds the libraries that a launch needs.
set_target_properties(centre_custom PROPERTIES LINKER_LANGUAGE ASC)
target_compile_features(centre_custom PRIVATE cxx_std_17)
target_compile_options(centre_custom PRIVATE $<$<COMPILE_LANGUAGE:ASC>:--npu-arch=${CMAKE_ASC_ARCHITECTURES}>)
target_include_directories(centre_custom PRIVATE "$ENV{ASCEND_HOME_PATH}/include")
target_link_directories(centre_custom PRIVATE "$ENV{ASCEND_HOME_PATH}/lib64")
target_link_libraries(centre_custom PRIVATE ascendcl tiling_api register platform unified_dlog graph_base dl m)
