kind: genetic
population: null # 2 n log10(n), for n features
generations: null # 3 n log10(n)
tournament: 2
mutation: null # 1 / n
