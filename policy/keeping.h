/* Include policy/source.h instead. */
#pragma once

#include "policy/source.h"
