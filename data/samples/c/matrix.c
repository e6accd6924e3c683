/* Solves a linear system by elimination with pivoting. */
#include <stdio.h>

#define N 6

static double magnitude(double x) { return x < 0 ? -x : x; }

static void swap_rows(double a[N][N + 1], int first, int second) {
    for (int column = 0; column <= N; column++) {
        double kept = a[first][column];
        a[first][column] = a[second][column];
        a[second][column] = kept;
    }
}

int solve(double a[N][N + 1], double x[N]) {
    for (int step = 0; step < N; step++) {
        int pivot = step;
        for (int row = step + 1; row < N; row++)
            if (magnitude(a[row][step]) > magnitude(a[pivot][step])) pivot = row;
        if (magnitude(a[pivot][step]) < 1e-12) return -1;
        if (pivot != step) swap_rows(a, pivot, step);
        for (int row = step + 1; row < N; row++) {
            double factor = a[row][step] / a[step][step];
            for (int column = step; column <= N; column++) a[row][column] -= factor * a[step][column];
        }
    }
    for (int row = N - 1; row >= 0; row--) {
        x[row] = a[row][N];
        for (int column = row + 1; column < N; column++) x[row] -= a[row][column] * x[column];
        x[row] /= a[row][row];
    }
    return 0;
}

int main(void) {
    double a[N][N + 1], x[N];
    for (int row = 0; row < N; row++) {
        for (int column = 0; column < N; column++) a[row][column] = (row * 7 + column * column * 3) % 11 + (row == column);
        a[row][N] = row + 1;
    }
    if (solve(a, x) != 0) return 1;
    for (int row = 0; row < N; row++) printf("x%d = %.6f\n", row, x[row]);
    return 0;
}
