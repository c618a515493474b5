#pragma once

// All that an application needs to launch kernels that were compiled ahead of time. Link `kiln::runtime`.

#include <kiln/bundle.h>
#include <kiln/dtype.h>
#include <kiln/error.h>
#include <kiln/kernel.h>
#include <kiln/view.h>
