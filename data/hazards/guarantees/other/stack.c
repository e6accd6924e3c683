char *lowest_frame;

long record_stack_depth(long value) {
    char *frame = __builtin_frame_address(0);
    if (frame < lowest_frame) lowest_frame = frame;
    return value;
}

int format_message(char *buffer, int size, int code) { return buffer[size - 1] = buffer[0] = code; }
int send_message(char *buffer) { return buffer[0]; }
