// The element types that tensor cores multiply. Integers mix freely; a float type meets only itself.
#pragma once

enum class Element { S8, U8, E4M3, E5M2, F16, BF16 };
