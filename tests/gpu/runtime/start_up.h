#pragma once

/* From now on NCCL's sockets are polled as on a real host. */
__attribute__((visibility("hidden"))) void end_start_up(void);
