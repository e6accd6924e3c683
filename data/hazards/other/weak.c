int kept(int), only_used_elsewhere(void);

int calls, limit = 3;

int replaced(int x) { return calls++ - x + 3; }
int aliased(int x) { return 100 * x; }
void notify(int *cell) { *cell *= 2; }
int use_defaults(void) { return kept(2) + only_used_elsewhere(); }
