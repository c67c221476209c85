#include "../serial.h"
