/* Evaluates integer expressions with variables, by recursive descent. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

enum kind { END, NUMBER, NAME, SYMBOL };

struct parser {
    const char *at;
    enum kind kind;
    long number;
    char symbol;
    long variables[26];
    const char *error;
};

static void advance(struct parser *p) {
    while (*p->at == ' ' || *p->at == '\t') p->at++;
    if (*p->at == '\0') {
        p->kind = END;
    } else if (*p->at >= '0' && *p->at <= '9') {
        p->kind = NUMBER;
        for (p->number = 0; *p->at >= '0' && *p->at <= '9'; p->at++) p->number = p->number * 10 + (*p->at - '0');
    } else {
        p->kind = islower((unsigned char)*p->at) ? NAME : SYMBOL;
        p->symbol = *p->at++;
    }
}

static int accept(struct parser *p, char symbol) {
    if (p->kind != SYMBOL || p->symbol != symbol) return 0;
    advance(p);
    return 1;
}

static long fail(struct parser *p, const char *why) {
    if (!p->error) p->error = why;
    p->kind = END;
    return 0;
}

static int precedence(char symbol) {
    switch (symbol) {
    case '|': return 1;
    case '&': return 2;
    case '<': case '>': return 3;
    case '+': case '-': return 4;
    case '*': case '/': case '%': return 5;
    default: return 0;
    }
}

static long combine(struct parser *p, char symbol, long left, long right) {
    switch (symbol) {
    case '|': return left | right;
    case '&': return left & right;
    case '<': return left < right;
    case '>': return left > right;
    case '+': return left + right;
    case '-': return left - right;
    case '*': return left * right;
    case '/': return right ? left / right : fail(p, "division by zero");
    default: return right ? left % right : fail(p, "division by zero");
    }
}

long expression(struct parser *p, int lowest);

static long operand(struct parser *p) {
    if (accept(p, '-')) return -operand(p);
    if (accept(p, '(')) {
        long inner = expression(p, 1);
        return accept(p, ')') ? inner : fail(p, "missing )");
    }
    if (p->kind == NUMBER) {
        long number = p->number;
        advance(p);
        return number;
    }
    if (p->kind != NAME) return fail(p, "expected a value");
    long *variable = &p->variables[p->symbol - 'a'];
    advance(p);
    if (accept(p, '=')) *variable = expression(p, 1);
    return *variable;
}

long expression(struct parser *p, int lowest) {
    long value = operand(p);
    while (p->kind == SYMBOL && precedence(p->symbol) >= lowest) {
        char symbol = p->symbol;
        advance(p);
        value = combine(p, symbol, value, expression(p, precedence(symbol) + 1));
    }
    return value;
}

int main(void) {
    static const char *lines[] = {"x = 6 * (3 + 4)", "y = x % 5 - -2", "x / (y - 4)", "(x > y) | 8", "(1 + 2"};
    struct parser p;
    memset(&p, 0, sizeof p);
    for (size_t i = 0; i < sizeof lines / sizeof *lines; i++) {
        p.at = lines[i];
        p.error = NULL;
        advance(&p);
        long value = expression(&p, 1);
        if (p.error) printf("%s: %s\n", lines[i], p.error);
        else printf("%s -> %ld\n", lines[i], value);
    }
    return 0;
}
