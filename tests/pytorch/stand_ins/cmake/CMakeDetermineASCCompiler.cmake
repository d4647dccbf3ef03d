find_program(compiler g++)
file(WRITE "${CMAKE_PLATFORM_INFO_DIR}/CMakeASCCompiler.cmake" "
set(CMAKE_ASC_COMPILER ${compiler})
set(CMAKE_ASC_COMPILER_ENV_VAR ASC)
set(CMAKE_ASC_SOURCE_FILE_EXTENSIONS asc)
set(CMAKE_ASC_OUTPUT_EXTENSION .o)")
include("${CMAKE_PLATFORM_INFO_DIR}/CMakeASCCompiler.cmake")
