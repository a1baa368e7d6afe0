/* Built under the name of one of NVIDIA's libraries. It takes buffers from the driver and keeps them. */
#include "driver.h"

void take_buffers(int count) {
  for (int buffer = 0; buffer < count; buffer++) allocate(6 * MIB);
}
