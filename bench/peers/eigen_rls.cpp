// Textbook RLS of ARX(4, 3) with a constant, for many plants: 8 parameters, fixed size.
// Data are [row][plant]. Plants take turns for `tile` rows each; the caller times every tiling.
#include <Eigen/Dense>
#include <algorithm>
#include <vector>

using Vector = Eigen::Matrix<double, 8, 1>;
using Matrix = Eigen::Matrix<double, 8, 8>;

struct Plant {
    Matrix p = 1000.0 * Matrix::Identity();
    Vector theta = Vector::Zero();
    Vector x = Vector::Unit(7);

    double step(double u, double y, double forgetting) {
        const double pred = theta.dot(x);
        const Vector px = p.lazyProduct(x);
        const Vector gain = px * (1.0 / (forgetting + x.dot(px)));
        theta += gain * (y - pred);
        p = (p - gain.lazyProduct(px.transpose())) * (1.0 / forgetting);
        x = Vector(y, x[0], x[1], x[2], u, x[4], x[5], 1.0);
        return pred;
    }
};

extern "C" void run(long rows, long plants, long tile, const double* u, const double* y, double* pred) {
    constexpr double forgetting = 0.999;
    std::vector<Plant> fleet(plants);
    for (long first = 0; first < rows; first += tile) {
        const long end = std::min(first + tile, rows);
        // Eight neighbours share a cache line of data, and their updates overlap in the processor.
        for (long group = 0; group < plants; group += 8)
            for (long k = first; k < end; ++k)
                for (long m = group; m < std::min(group + 8, plants); ++m)
                    pred[k * plants + m] = fleet[m].step(u[k * plants + m], y[k * plants + m], forgetting);
    }
}
