# Stands in for the vendor's package, which adds the language ASC.
list(APPEND CMAKE_MODULE_PATH "${CMAKE_CURRENT_LIST_DIR}")
