"""The learner of `Auto`: many models of one output, averaged by how well they predict."""
