#pragma once

// All that an application needs to launch kernels that were compiled ahead of time. Link `kiln::runtime`.

#include <kiln/bundle.h>
#include <kiln/device.h>
#include <kiln/dtype.h>
#include <kiln/error.h>
#include <kiln/kernel.h>
#include <kiln/log.h>
#include <kiln/view.h>
#include <kiln/view_ops.h>
