# A kernel is only preprocessed, which finds what it includes. Its object is empty.
set(CMAKE_INCLUDE_FLAG_ASC -I)
set(CMAKE_ASC_COMPILE_OBJECT
    "g++ <INCLUDES> -D__NPU_ARCH__=2201 -xc++ -E <SOURCE> -o <OBJECT>.ii"
    "g++ -xc++ -c /dev/null -o <OBJECT>")
set(CMAKE_ASC_CREATE_SHARED_LIBRARY "g++ -shared -o <TARGET> <OBJECTS> <LINK_LIBRARIES>")
