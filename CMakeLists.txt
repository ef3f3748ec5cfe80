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

add_library(spbench_cpu MODULE ${SOURCES})
set_target_properties(spbench_cpu PROPERTIES
  CXX_STANDARD 17 CXX_STANDARD_REQUIRED ON CXX_VISIBILITY_PRESET hidden SUFFIX ".so")
target_include_directories(spbench_cpu SYSTEM PRIVATE "${JAXLIB_DIR}/include")
# Without the prefix maps, the same sources would build to different bytes in different folders.
# Fixed alignment keeps an edit in one function from changing the speed of its neighbours.
target_compile_options(spbench_cpu PRIVATE
  -Wall -Wextra -Wno-psabi -ffp-contract=fast -falign-functions=64
  "-ffile-prefix-map=${CMAKE_CURRENT_SOURCE_DIR}=." "-ffile-prefix-map=${JAXLIB_DIR}=jaxlib")
if(SPBENCH_SANITIZE)
  set(SANITIZERS -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_compile_options(spbench_cpu PRIVATE ${SANITIZERS} -O1 -g1)
  target_link_options(spbench_cpu PRIVATE ${SANITIZERS})
endif()

install(TARGETS spbench_cpu LIBRARY DESTINATION spbench/kernels/native)
