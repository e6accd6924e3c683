static int fold(int c) { return c >= 'A' && c <= 'Z' ? c + 32 : c; }
int find(const char *text, const char *word) {
    for (int at = 0; text[at]; at++) {
        int n = 0;
        while (word[n] && fold(text[at + n]) == fold(word[n])) n++;
        if (!word[n]) return at;
    }
    return -1;
}
