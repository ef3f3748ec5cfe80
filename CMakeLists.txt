cmake_minimum_required(VERSION 3.20)
project(spbench LANGUAGES NONE)

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  message(FATAL_ERROR "spbench needs a C++17 compiler. Install one: `apt install g++`, "
                      "`dnf install gcc-c++` or `xcode-select --install`.")
endif()
enable_language(CXX)

option(SPBENCH_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import jaxlib; print(jaxlib.__path__[0])"
  OUTPUT_VARIABLE JAXLIB_DIR OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

set(NATIVE "${CMAKE_CURRENT_SOURCE_DIR}/spbench/kernels/native")
file(GLOB SOURCES CONFIGURE_DEPENDS "${NATIVE}/*.cc")
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(FILTER SOURCES EXCLUDE REGEX "isa_avx[0-9]+\\.cc$")
endif()

# pip puts jaxlib in a new folder for each build. With a copy, a compiler cache sees the same paths.
file(COPY "${JAXLIB_DIR}/include/xla/ffi" DESTINATION include/xla NO_SOURCE_PERMISSIONS)
include_directories(SYSTEM "${CMAKE_CURRENT_BINARY_DIR}/include")
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_SHARED_MODULE_SUFFIX ".so")
# Without the prefix maps, the same sources would build to different bytes in different folders.
# Fixed alignment keeps an edit in one function from changing the speed of its neighbours.
add_compile_options(
  -Wall -Wextra -Wno-psabi -ffp-contract=fast -falign-functions=64 -falign-loops=32
  "-ffile-prefix-map=${CMAKE_CURRENT_SOURCE_DIR}=."
  "-ffile-prefix-map=${CMAKE_CURRENT_BINARY_DIR}=jaxlib")
if(NOT SPBENCH_SANITIZE)
  # The inner loops are vectorised by hand, and -O3 only makes the library longer to build.
  add_compile_options(-O2)
  file(GLOB INNER_LOOPS "${NATIVE}/isa_*.cc")
  set_source_files_properties(${INNER_LOOPS} PROPERTIES COMPILE_OPTIONS -fno-tree-vectorize)
  # These leave it to the compiler.
  set_source_files_properties("${NATIVE}/sparse_product.cc" "${NATIVE}/softmax.cc"
    "${NATIVE}/segments.cc" PROPERTIES COMPILE_OPTIONS -O3)
else()
  set(SANITIZERS -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_compile_options(${SANITIZERS} -O1 -g1)
  add_link_options(${SANITIZERS})
endif()

set(SHARED "${NATIVE}/call.cc" "${NATIVE}/workers.cc")
list(REMOVE_ITEM SOURCES ${SHARED})
add_library(spbench_calls OBJECT ${SHARED})
add_library(spbench_cpu MODULE ${SOURCES} $<TARGET_OBJECTS:spbench_calls>)
install(TARGETS spbench_cpu LIBRARY DESTINATION spbench/kernels/native)

# The direct solvers. pip fetches Eigen for the build, so only a build by hand can lack it.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "from importlib.metadata import distribution as d; \
print(d('cmeel-eigen').locate_file('cmeel.prefix/include/eigen3/Eigen'))"
  OUTPUT_VARIABLE EIGEN_DIR OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(EIGEN_DIR)
  file(COPY "${EIGEN_DIR}" DESTINATION include NO_SOURCE_PERMISSIONS)
  file(GLOB SOLVERS CONFIGURE_DEPENDS "${NATIVE}/solvers/*.cc")
  add_library(spbench_solvers MODULE ${SOLVERS} $<TARGET_OBJECTS:spbench_calls>)
  target_compile_definitions(spbench_solvers PRIVATE EIGEN_MPL2_ONLY)
  # The matrices are finite and scaled, so complex products need no tests for NaN.
  include(CheckCXXCompilerFlag)
  check_cxx_compiler_flag(-fcx-fortran-rules HAS_PLAIN_COMPLEX)
  target_compile_options(spbench_solvers PRIVATE $<$<BOOL:${HAS_PLAIN_COMPLEX}>:-fcx-fortran-rules>)
  if(NOT SPBENCH_SANITIZE)
    set_source_files_properties("${NATIVE}/solvers/factorize_real.cc" PROPERTIES
      COMPILE_OPTIONS "-O3;-funroll-loops")
  endif()
  install(TARGETS spbench_solvers LIBRARY DESTINATION spbench/kernels/native)
else()
  message(STATUS "The Python package cmeel-eigen is missing, so the direct solvers are left out.")
endif()

# So that `summary` and `report` have something to show away from a clone.
install(DIRECTORY results/reference DESTINATION spbench OPTIONAL)

# The CUDA library. nvcc is called directly, because a failure in CMake's own CUDA support cannot
# be survived, and its probes take longer than this build.
if(NOT DEFINED SPBENCH_CUDA)
  set(SPBENCH_CUDA "$ENV{SPBENCH_CUDA}")
endif()
string(TOUPPER "${SPBENCH_CUDA}" CUDA_MODE)
if(NOT CUDA_MODE MATCHES "^(AUTO|ON|OFF|)$")
  message(FATAL_ERROR "SPBENCH_CUDA is '${SPBENCH_CUDA}'. Choose from AUTO, ON and OFF.")
elseif(CUDA_MODE STREQUAL "OFF")
  return()
endif()

if(NOT "$ENV{CUDACXX}" STREQUAL "")
  set(NVCC "$ENV{CUDACXX}")
else()
  find_program(NVCC nvcc PATHS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
endif()
if(NOT NVCC AND CUDA_MODE STREQUAL "ON")
  message(FATAL_ERROR "SPBENCH_CUDA is ON, but there is no nvcc. Name one in CUDACXX.")
elseif(NOT NVCC)
  message(STATUS "There is no nvcc, so the CUDA kernels are left out.")
  return()
endif()

# NVIDIA's wheels keep the runtime in lib, where nvcc does not look.
get_filename_component(NVCC_DIR "${NVCC}" DIRECTORY)
set(CUDA_LIBRARY "${CMAKE_CURRENT_BINARY_DIR}/libspbench_cuda.so")
if(NOT CUDA_MODE STREQUAL "ON")
  set(OR_GO_ON || "${CMAKE_COMMAND}" -E echo "nvcc failed, so the CUDA kernels are left out.")
endif()
file(GLOB CUDA_INPUTS CONFIGURE_DEPENDS "${NATIVE}/cuda/*" "${NATIVE}/*.h")
# Only sm_90 has an instruction of its own here, so the others share one pass of the front end.
# Stripping removes the names of nvcc's temporary files, which differ from build to build.
add_custom_command(OUTPUT "${CUDA_LIBRARY}" DEPENDS ${CUDA_INPUTS}
  COMMAND "${CMAKE_COMMAND}" -E rm -f "${CUDA_LIBRARY}"
  COMMAND "${NVCC}" handlers.cc launch.cu -o "${CUDA_LIBRARY}" --shared --cudart=static
    "-L${NVCC_DIR}/../lib" --threads=0 -std=c++17 -O1 -DNDEBUG -isystem "${JAXLIB_DIR}/include"
    "-gencode=arch=compute_75,code=[sm_75,sm_80,sm_86,sm_89]"
    "-gencode=arch=compute_90,code=[sm_90,compute_90]"
    -Xcompiler=-fPIC,-fvisibility=hidden,-Wall,-Wextra -Xptxas=--warn-on-spills
    -Xlinker=--exclude-libs=ALL,--strip-all ${OR_GO_ON}
  WORKING_DIRECTORY "${NATIVE}/cuda" VERBATIM)
add_custom_target(spbench_cuda ALL DEPENDS "${CUDA_LIBRARY}")
install(PROGRAMS "${CUDA_LIBRARY}" DESTINATION spbench/kernels/native OPTIONAL)
