/* The baseline: sequential Gibbs sweeps on one thread, with xorshift noise. */
#include <math.h>
#include <stdint.h>

void gibbs(int n, int chains, int sweeps, const float *restrict weights,
           const float *restrict biases, float *restrict states) {
    uint64_t noise = 88172645463325252u;
    for (int sweep = 0; sweep < sweeps; sweep++)
        for (float *x = states; x < states + chains * n; x += n)
            for (int i = 0; i < n; i++) {
                float field = biases[i];
                for (int j = 0; j < n; j++) field += weights[i * n + j] * x[j];
                noise ^= noise << 13, noise ^= noise >> 7, noise ^= noise << 17;
                x[i] = (noise >> 40) * 0x1p-24f * (1 + expf(-field)) < 1;
            }
}
