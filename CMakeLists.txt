# The two optional extensions. pyproject.toml installs dotgen without them if this fails.
cmake_minimum_required(VERSION 3.19...4.0)
project(dotgen LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(Threads REQUIRED)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

file(GLOB planner CONFIGURE_DEPENDS kernels/planner/*.cpp)
Python_add_library(_search MODULE WITH_SOABI ${planner} kernels/python/search_module.cpp)
target_include_directories(_search PRIVATE kernels)

# The kernels for each instruction set take longest, so they start first.
file(GLOB isa CONFIGURE_DEPENDS kernels/cpu/isa/*.cpp)
file(GLOB rest CONFIGURE_DEPENDS
     kernels/cpu/*.cpp kernels/cpu/plan/*.cpp kernels/runtime/*.cpp kernels/python/*.cpp)
list(FILTER rest EXCLUDE REGEX "search_module.cpp$")
Python_add_library(_native MODULE WITH_SOABI ${isa} ${rest} kernels/planner/exact.cpp)
target_include_directories(_native PRIVATE kernels kernels/cpu)
target_link_libraries(_native PRIVATE Python::NumPy Threads::Threads ${CMAKE_DL_LIBS})

# kernels/cpu/isa/NAME_*.cpp is built for one instruction set, and runs only where that is found.
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" targets_x86)
if(targets_x86 OR "${CMAKE_OSX_ARCHITECTURES}" MATCHES "x86_64")
  set(flags_avx2 -mavx2 -mfma -mf16c)
  set(flags_avx512 ${flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)
endif()
# On ARM, GCC would move a tile's loads to the top of its loop, and then spill sums to make room for them.
set(flags_baseline $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
foreach(source ${isa})
  string(REGEX REPLACE "^.*/([a-z0-9]+)_[^/]*$" "\\1" name ${source})
  set_property(SOURCE ${source} PROPERTY COMPILE_OPTIONS -ffp-contract=fast ${flags_${name}})
endforeach()

if(SKBUILD_STATE STREQUAL "editable")
  # The checkout holds its own extensions, and joins the end of Python's path. An import hook would
  # also take over the imports of any other checkout.
  install(TARGETS _native _search DESTINATION ${PROJECT_SOURCE_DIR}/dotgen)
  file(WRITE ${SKBUILD_PLATLIB_DIR}/dotgen.pth "${PROJECT_SOURCE_DIR}\n")
else()
  install(TARGETS _native _search DESTINATION dotgen)
endif()
