#pragma once
#ifdef DOTGEN_TUNING
#include <cstdlib>
#define TUNE(name, value) \
  (std::getenv("T_" #name) ? Index(std::atol(std::getenv("T_" #name))) : Index(value))
#else
#define TUNE(name, value) Index(value)
#endif
