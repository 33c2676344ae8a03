// What the example needs of its machine. None of it is about Tidewire, and real firmware has its own.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Takes a byte from serial port 0 or 1, if one has arrived.
bool board_receive(int port, uint8_t *byte);
// Sends a byte, if the port has room.
bool board_send(int port, uint8_t byte);

uint64_t board_now_us(void);
void board_random(uint8_t *bytes, size_t length);
// Reads all of QEMU's standard input as a text.
void board_read_input(char *text, size_t capacity);
// Prints a line, and ends QEMU with this status.
_Noreturn void board_exit(int status, const char *message);
