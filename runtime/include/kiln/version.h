#pragma once

/* Kiln's version, for C and C++. The build and the Python package read it from here. */

#define KILN_VERSION "0.1.0"
#define KILN_VERSION_MAJOR 0
#define KILN_VERSION_MINOR 1
#define KILN_VERSION_PATCH 0

/* For `#if`, as in `#if KILN_VERSION_AT_LEAST(0, 2, 0)`. */
#define KILN_VERSION_AT_LEAST(major, minor, patch)                                  \
  (KILN_VERSION_MAJOR * 1000000 + KILN_VERSION_MINOR * 1000 + KILN_VERSION_PATCH >= \
   (major) * 1000000 + (minor) * 1000 + (patch))
